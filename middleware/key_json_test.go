package middleware_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/middleware"
)

func TestByJSONFieldReadsOneFieldAndLeavesTheBody(t *testing.T) {
	for _, c := range []struct{ name, body, want string }{
		{"id", `{"id":"evt_1"}`, "evt_1"},
		{" id ", "\uFEFF {\r\n \"id\" : \"evt_1\" }\r\n", "evt_1"},
		{"id", `{"data":{"id":"inner","list":[{"id":"}"}]},"text":"\"id\":\"x\\","ids":1,"i":2,"\u0069d":"\u00e9\/1"}`, "é/1"},
		{"id", `{"id":9007199254740993}`, "9007199254740993"},
		{"id", `{"id":-1,"id":-1}`, "-1"},
		{"data.object.id", `{"id":1,"data":{"object":{"id":2}}}`, "2"},
		{"data.id", `{"data":{"id":1},"data.id":2}`, "2"},

		{"id", ``, "missing_key"}, {"id", `{}`, "missing_key"}, {"id", `{"id":null}`, "missing_key"}, {"id", `{"id":""}`, "missing_key"},
		{"id", `{"data":{"id":1}}`, "missing_key"}, {"id", `{"ID":1}`, "missing_key"}, {"data.id", `{"data":[{"id":1}]}`, "missing_key"},
		{"id", `{"id":1,"id":2}`, "ambiguous_key"}, {"id", `{"id":1,"ID":2}`, "ambiguous_key"},
		{"data.id", `{"data":{"id":1},"data":{"id":2}}`, "ambiguous_key"},
		{"id", `id=1`, "invalid_key"}, {"id", `[{"id":1}]`, "invalid_key"}, {"id", `{"id":1`, "invalid_key"}, {"id", `{"id":1}{"id":2}`, "invalid_key"},
		{"id", `{"id":{}}`, "invalid_key"}, {"id", `{"id":[1]}`, "invalid_key"}, {"id", `{"id":true}`, "invalid_key"},
		{"id", `{"id":"\ud800"}`, "invalid_key"}, {"id", "{\"id\":\"\xff\"}", "invalid_key"},
		{"id", `{"id":1,"pad":"` + strings.Repeat("x", 1<<20) + `"}`, "request_too_large"},
	} {
		for _, length := range []int64{int64(len(c.body)), -1} {
			r := idemKeyed("/", c.body)
			r.ContentLength = length
			got, err := middleware.ByJSONField(c.name)(r)
			if e, ok := errors.AsType[*middleware.Error](err); ok {
				got = e.Code
			}
			if left, _ := io.ReadAll(r.Body); got != c.want || string(left) != c.body {
				t.Errorf("%q of %.80q is %q (error %v) and leaves %.80q; want %q and the whole body", c.name, c.body, got, err, left, c.want)
			}
		}
	}
	wantSetupPanic(t, "ByJSONField", func() { middleware.ByJSONField(" ") })
}

func TestKeyComesFromAnywhereAndTheHandlerGetsTheWholeBody(t *testing.T) {
	const event = `{"account":"a","id":"e","n":1}`
	overEveryWire(t, func(b *idemBed) {
		for _, key := range []middleware.KeyFunc{
			middleware.ByJSONField("id"),
			middleware.Join(middleware.ByJSONField("account"), middleware.ByJSONField("id")),
			middleware.FirstOf(middleware.ByHeader("Absent"), middleware.ByJSONField("absent"), middleware.ByJSONField("id")),
			func(r *http.Request) (string, error) { return r.URL.Query().Get("delivery"), nil },
			func(r *http.Request) (string, error) {
				defer r.Body.Close()
				start, err := io.ReadAll(io.LimitReader(r.Body, 5))
				return string(start), err
			},
		} {
			for _, fingerprint := range []middleware.FingerprintFunc{nil, middleware.FingerprintJSON} {
				a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Key: key, Scope: middleware.ByJSONField("account"), Fingerprint: fingerprint}}, idemEcho)
				a.want(a.send(a.request("POST /hook?delivery=1", event)), "200 "+event)
				a.want(a.send(a.request("POST /hook?delivery=1", event, "Idempotency-Key: not, read")), "200 replayed "+event)
				a.want(a.send(a.request("POST /hook?delivery=1", strings.Replace(event, "1", "2", 1))), idemReused)
				other := strings.Replace(event, `"a"`, `"b"`, 1)
				a.want(a.send(a.request("POST /hook?delivery=1", other)), "200 "+other)
			}
		}

		const form = "Content-Type: application/x-www-form-urlencoded"
		sid := func(r *http.Request) (string, error) { return r.PostFormValue("sid"), nil }
		a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Key: sid}}, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.PostFormValue("text"))
		})
		a.want(a.send(a.request("POST /sms", "sid=1&text=hi", form)), "200 hi")
		a.want(a.send(a.request("POST /sms", "sid=1&text=hi", form)), "200 replayed hi")
		a.want(a.send(a.request("POST /sms", "text=bye", form)), "200 bye")
	})
}

func TestKeyThatIsAbsentOrCannotBeHadTouchesNoStore(t *testing.T) {
	byID, large := middleware.ByJSONField("id"), `{"id":1,"pad":"0123456789"}`
	drain := idemOuter(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	none := func(*http.Request) (string, error) { return "", nil }
	fails := func(*http.Request) (string, error) { return "k", errors.New("a secret") }
	overEveryWire(t, func(b *idemBed) {
		for _, c := range []struct {
			setup      idemSetup
			body, want string
		}{
			{idemSetup{config: middleware.IdempotencyConfig{Key: byID}}, `{"n":1}`, `200 {"n":1}`},
			{idemSetup{config: middleware.IdempotencyConfig{Key: none}}, large, "200 " + large},
			{idemSetup{config: middleware.IdempotencyConfig{Key: byID, Required: true}}, `{"n":1}`, "400 idempotency_key_missing"},
			{idemSetup{config: middleware.IdempotencyConfig{Key: none, Required: true}}, `{}`, "400 idempotency_key_missing"},
			{idemSetup{config: middleware.IdempotencyConfig{Key: byID}}, `{"id":`, "400 invalid_key"},
			{idemSetup{config: middleware.IdempotencyConfig{Key: fails}}, `{}`, "500 internal_error"},
			{idemSetup{config: middleware.IdempotencyConfig{Key: byID, MaxRequestBytes: int64(len(large)) - 1}}, large, "413 request_too_large"},
			{idemSetup{config: middleware.IdempotencyConfig{Key: byID}, outer: drain}, large, "500 internal_error"},
		} {
			a := b.serve(c.setup, idemEcho)
			if a.want(a.send(a.request("POST /hook", c.body)), c.want); len(a.faulty.Calls()) > 0 {
				a.Errorf("%s: the store was called: %v", c.want, a.faulty.Calls())
			}
		}
	})
}
