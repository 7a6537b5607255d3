package middleware

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/fingerprint"
	"github.com/weir/weir/internal/jsontext"
)

// ByJSONField keys a request by a field of its JSON body, and leaves the body for
// the handler. The field is a string, or a number as it is written. A name with
// dots, such as "data.id", is a path, unless a field has that very name.
//
// The key is absent if the field is, or is null or "". A body that is not a JSON
// object is refused with 400, and so is one that gives the field two values, if
// only under names that differ in case, since a decoder may take either.
//
// As [IdempotencyConfig.Key] it reads up to MaxRequestBytes, and elsewhere 1 MiB.
// A larger body is refused with 413.
func ByJSONField(name string) KeyFunc {
	if name = strings.TrimSpace(name); name == "" {
		panic(`middleware: ByJSONField needs the name of a field, such as "id"`)
	}
	field := "field " + strconv.Quote(name)
	return func(r *http.Request) (string, error) {
		body, err := fingerprint.Bytes(r, 1<<20)
		if err != nil {
			return "", err
		}
		body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
		if len(body) > 0 && (body[0] != '{' || !json.Valid(body)) {
			return "", invalidKey("The request's body must be a JSON object with the " + field + ".")
		}
		value, ambiguous := jsontext.Field(body, name)
		switch {
		case ambiguous:
			return "", &Error{Status: http.StatusBadRequest, Code: "ambiguous_key", Message: "The request's body has the " + field + " more than once."}
		case value == nil || string(value) == "null" || string(value) == `""`:
			return "", missingKey("The request's body needs the " + field + ".")
		case value[0] == '-' || '0' <= value[0] && value[0] <= '9':
			return string(value), nil
		}
		// All text that is not Unicode decodes to U+FFFD, which would make one key of many.
		var key string
		if json.Unmarshal(value, &key) != nil || strings.Contains(key, "\uFFFD") {
			return "", invalidKey("The " + field + " must be a number or a string of valid Unicode.")
		}
		return key, nil
	}
}

func invalidKey(message string) *Error {
	return &Error{Status: http.StatusBadRequest, Code: "invalid_key", Message: message}
}
