// Package clients tests Weir against other people's clients and servers, on loopback.
//
//	npm ci && go test .
//
// A test whose program is missing is skipped, or fails when WEIR_REQUIRE_CLIENTS is 1.
package clients
