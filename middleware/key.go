package middleware

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const codeMissingKey = "missing_key"

func missingKey(message string) *Error {
	return &Error{Status: http.StatusBadRequest, Code: codeMissingKey, Message: message}
}

// A KeyFunc says whose request this is. To refuse the request with a status of
// its own, it returns an [*Error]. Any other error gives 500, and its text
// stays out of the response.
type KeyFunc func(*http.Request) (string, error)

// required calls key, and refuses an empty key so that nobody shares it.
func (key KeyFunc) required(r *http.Request) (string, error) {
	k, err := key(r)
	if err == nil && k == "" {
		return "", missingKey("The request does not say which client it comes from.")
	}
	return k, err
}

// ByHeader keys a request by a header's value. A request without the header, or
// with several lines of it that differ, is refused with 400.
//
// The client chooses the value, and each new one has a fresh allowance. So put
// the wrapper behind the check of that header, or behind a limit by IP.
func ByHeader(name string) KeyFunc {
	canonical := keyHeaderName("ByHeader's name", name)
	name = strings.TrimSpace(name)
	return func(r *http.Request) (string, error) {
		lines := r.Header[canonical]
		if canonical == "Host" { // net/http moves it out of the map
			lines = []string{strings.ToLower(r.Host)}
		}
		var value string
		for i, line := range lines {
			// A handler may read either line, so neither may stand for the other.
			if line = strings.TrimSpace(line); i > 0 && line != value {
				return "", &Error{Status: http.StatusBadRequest, Code: "ambiguous_key", Message: "The request has more than one " + name + " header."}
			}
			value = line
		}
		if value == "" {
			return "", missingKey("The request needs the " + name + " header.")
		}
		return value, nil
	}
}

// keyHeaderName returns name in canonical form, and panics if no header can have it.
func keyHeaderName(what, name string) string {
	name = strings.TrimSpace(name)
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { // RFC 9110, section 5.6.2
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	}) {
		panic(fmt.Sprintf("middleware: %s is %q; use a header's name alone, with no colon or space", what, name))
	}
	return http.CanonicalHeaderKey(name)
}

// Global gives every request the same key, "global".
func Global() KeyFunc {
	return func(*http.Request) (string, error) { return "global", nil }
}

// FirstOf keys a request by the first of keys that it has. A key is absent when
// its function returns "" and no error, or an [*Error] with the code
// "missing_key". Any other error refuses the request.
//
// The key starts with its function's position, as in "1:203.0.113.7", so an API
// key that looks like an address never spends that address's allowance.
func FirstOf(keys ...KeyFunc) KeyFunc {
	keys = checkedKeys("FirstOf", keys)
	return func(r *http.Request) (string, error) {
		missing := make([]string, 0, 4)
		for i, key := range keys {
			k, err := key.required(r)
			if err == nil {
				return strconv.Itoa(i) + ":" + k, nil
			}
			e, _ := errors.AsType[*Error](err)
			if e == nil || e.Code != codeMissingKey {
				return "", err
			}
			missing = append(missing, e.Message)
		}
		return "", missingKey(strings.Join(missing, " Or: "))
	}
}

// Join keys a request by all of keys together, such as an account and a route.
// Each part stands behind its length, as in "5:alice2:/a", so different parts
// never make the same key. A request that lacks any part is refused.
func Join(keys ...KeyFunc) KeyFunc {
	keys = checkedKeys("Join", keys)
	return func(r *http.Request) (string, error) {
		joined := make([]byte, 0, 128)
		for _, key := range keys {
			k, err := key.required(r)
			if err != nil {
				return "", err
			}
			joined = append(append(strconv.AppendInt(joined, int64(len(k)), 10), ':'), k...)
		}
		return string(joined), nil
	}
}

func checkedKeys(caller string, keys []KeyFunc) []KeyFunc {
	if len(keys) == 0 || slices.ContainsFunc(keys, func(k KeyFunc) bool { return k == nil }) {
		panic("middleware: " + caller + " needs one or more key functions, none of them nil")
	}
	return slices.Clone(keys)
}
