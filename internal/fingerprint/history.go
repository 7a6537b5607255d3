package fingerprint

import (
	"bytes"
	"io"
	"reflect"
)

// A history says whether a body that has come to its end ever had a byte in it.
type history uint8

const (
	notKnown history = iota
	wasEmpty
	hadBytes
)

// maxWrappers bounds the search for what a body reads from.
const maxWrappers = 16

// historyOf looks, under any wrappers, at what the body's reader has noted for
// itself. With no declared length, an empty body reads just as one that an outer
// wrapper has consumed, and net/http has no method that tells them apart.
func historyOf(body io.Reader) history {
	v := reflect.ValueOf(body)
	for range maxWrappers {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			break
		}
		switch v.Type().String() {
		case "internal.chunkedReader":
			return historyIn(v, "buf") // the line end after a chunk of data
		case "http.http2requestBody", "http2.requestBody":
			return historyIn(reflect.Indirect(v.FieldByName("stream")), "bodyBytes")
		case "bytes.Reader", "strings.Reader":
			return historyIn(v, "s")
		case "bytes.Buffer": // what was read stays in its spare room, but so may anything else
			if buf := v.FieldByName("buf"); buf.Kind() == reflect.Slice && len(bytes.Trim(buf.Bytes()[:buf.Cap()], "\x00")) == 0 {
				return wasEmpty
			}
		}
		v = innerReader(v)
	}
	return notKnown
}

// historyIn goes by a field that stays empty until there is a byte.
func historyIn(v reflect.Value, name string) history {
	if v.Kind() != reflect.Struct {
		return notKnown
	}
	switch field := v.FieldByName(name); {
	case !field.IsValid():
		return notKnown
	case field.IsZero(), field.Kind() == reflect.Slice && field.Len() == 0:
		return wasEmpty
	}
	return hadBytes
}

// innerReader returns the one reader that a wrapper holds, or the zero Value.
func innerReader(wrapper reflect.Value) (inner reflect.Value) {
	for field, value := range wrapper.Fields() {
		if field.Type.Kind() == reflect.Interface && field.Type.Implements(reflect.TypeFor[io.Reader]()) {
			if inner.IsValid() {
				return reflect.Value{}
			}
			inner = value.Elem()
		}
	}
	return inner
}
