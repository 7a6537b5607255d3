// Package schedule decides whether, when and where a call's next attempt runs. It
// knows no protocol: a transport describes its request as a [Call] and each attempt
// as an [Outcome], and does what [Next] says.
//
//	for {
//		step := Next(&call, history, now)
//		if step.Return {
//			break // with an error in place of the answer, if call.Hides says so
//		}
//		// If step.Budgeted, ask the Budget, and record a refusal as an Outcome.
//		// Sleep for step.Wait, and make an attempt at step.Target.
//		history = append(history, outcome)
//	}
//
// safety.go holds the rule on what may have been processed, and so on what is safe
// to repeat.
package schedule
