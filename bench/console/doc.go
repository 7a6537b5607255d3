// Package console holds the tests that drive Weir's console in Chromium. With
// -shots DIR they also save a picture of each page, wide and narrow:
//
//	go test ./console -shots /tmp/shots
package console
