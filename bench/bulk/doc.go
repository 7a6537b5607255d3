// Package bulk runs a job of 2,000 calls on 32 workers through several clients, against
// hosts that limit it and say nothing but a status. It is a test, since that is where
// time can be virtual:
//
//	go test -v ./bulk
package bulk
