// Package policy takes limits and outbound targets from a YAML or JSON file, and
// follows changes to it without a restart.
//
//	version: 1
//	plans:
//	  free: {limits: [10/s, 1000/day], concurrency: 2}
//	  pro:  {limits: 100/s, concurrency: 50}
//	rules:
//	  /:            {limits: 100/min}
//	  POST /login:  {limits: 5/min, on_outage: refuse}
//	  /v1/:         {key: account, plan: auto}
//	  GET /healthz: {limits: unlimited}
//
// The file says how much, and the [Config] says what only a program can: the store,
// and who the caller is.
//
//	p, err := policy.Load("policy.yaml", policy.Config{
//		Keys: map[string]middleware.KeyFunc{"account": byAccount},
//		Plan: planOf,
//	})
//	go p.Watch(ctx)
//	router.Use(p.Wrap)
//
// # Rules
//
// A route is written as for [net/http.ServeMux]. The most specific rule applies, and
// keeps what it does not name from the broader ones. A path that routers read in
// different ways, such as one with %2F or a doubled slash, gets the rule of each
// reading, so no spelling escapes a handler's rule.
//
// # One caller
//
// [Policy.Usage], [Policy.Block], [Policy.Unblock] and [Policy.Reset] take a key's
// name and value. [Policy.Explain] says what a request would get.
//
// # Reloading
//
// [Load] is strict, and [Policy.Reload] lenient: a malformed block keeps its last good
// value, and nothing is removed while the file has a problem. Each problem comes with
// its line, its path in the file and the mend. What callers have used stays,
// and a request is judged by one version of the file from start to end.
//
// docs/policy.md describes every field, and schema.json, beside this package's
// source, describes them to an editor.
package policy
