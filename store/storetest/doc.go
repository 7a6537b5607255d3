// Package storetest checks a back end against the contracts of package store.
//
// There is one function for each contract: [Limiter], [Slots] and [Records]. A
// back end's own test is a few lines that hand each case a harness:
//
//	func TestLimiter(t *testing.T) {
//		storetest.Limiter(t, func(t *testing.T) storetest.LimiterHarness {
//			return storetest.LimiterHarness{Store: newStore(t), Replica: newStore(t)}
//		})
//	}
//
// Each case is named for the rule that it holds. One that needs a feature the
// back end lacks, or a clock that the harness cannot move, is skipped.
package storetest
