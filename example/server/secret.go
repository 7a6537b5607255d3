package main

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

// parseURL reads a store's URL. It drops the parser's error, which quotes the
// URL or a piece of it: in a URL that is wrong, any piece may be the password.
func parseURL[T any](flag, text, form string, parse func(string) (T, error)) (T, error) {
	// A bare / ? or # in a password can leave a valid URL, whose host is a piece of that password.
	u, err := url.Parse(text)
	if err == nil && !strings.Contains(u.Path+u.Fragment, "@") && !cutQuery.MatchString(u.RawQuery) {
		if parsed, err := parse(text); err == nil {
			return parsed, nil
		}
	}
	var none T
	return none, fmt.Errorf("%s is not a valid URL, or has an unknown option; write it as %s, and percent-encode any password", flag, form)
}

var (
	cutQuery    = regexp.MustCompile(`^[^=]*@`)
	credentials = regexp.MustCompile(`(://|password=).*@|(password=)[^&"\s]*`)
)

// stderr hides the password of a URL that was given to the wrong flag.
type stderr struct{}

func (stderr) Write(line []byte) (int, error) {
	_, err := os.Stderr.Write(credentials.ReplaceAll(line, []byte("$1$2***")))
	return len(line), err
}
