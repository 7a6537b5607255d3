package middleware_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/idempotency"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

func readIdemGolden[T any](t testing.TB, name string) []T {
	var golden struct{ Cases []T }
	text, err := os.ReadFile("../testdata/" + name)
	if err := errors.Join(err, json.Unmarshal(text, &golden)); err != nil || len(golden.Cases) == 0 {
		t.Fatalf("no cases in %s: %v", name, err)
	}
	return golden.Cases
}

// An idemDesk serves requests in memory, all with one key.
type idemDesk struct {
	t      testing.TB
	runner *idempotency.Runner
}

func newIdemDesk(t testing.TB) idemDesk {
	runner, err := idempotency.New(idempotency.Config{})
	if err != nil {
		t.Fatal(err)
	}
	return idemDesk{t, runner}
}

func (d idemDesk) serve(cfg middleware.IdempotencyConfig, w http.ResponseWriter, r *http.Request, h http.HandlerFunc) store.Record {
	cfg.Scope, cfg.Logger = middleware.SharedScope(), slog.New(slog.DiscardHandler)
	r.Header.Set("Idempotency-Key", "k")
	middleware.Idempotency(d.runner, cfg)(h).ServeHTTP(w, r)
	record, err := d.runner.Lookup(r.Context(), idempotency.SharedScope, "k")
	if err != nil {
		d.t.Fatal(err)
	}
	return record
}

// replayIdemRecord returns the answer to a duplicate whose record holds stored.
func replayIdemRecord(t testing.TB, stored string, outer http.Header) *http.Response {
	request := func() *http.Request { return httptest.NewRequest(http.MethodPost, "/", nil) }
	first := newIdemDesk(t).serve(middleware.IdempotencyConfig{}, httptest.NewRecorder(), request(), idemAttempt)
	d, w := newIdemDesk(t), httptest.NewRecorder()
	_, err := d.runner.Do(t.Context(), idempotency.Request{Scope: idempotency.SharedScope, Key: "k", Fingerprint: first.Fingerprint},
		func(context.Context) (string, error) { return stored, nil })
	if err != nil {
		t.Fatal(err)
	}
	maps.Copy(w.Header(), outer)
	d.serve(middleware.IdempotencyConfig{}, w, request(), func(http.ResponseWriter, *http.Request) { t.Errorf("the record %q was taken for a miss", stored) })
	return w.Result()
}

func TestFingerprintsArePinned(t *testing.T) {
	for _, c := range readIdemGolden[struct{ Name, Method, Target, Path, ContentType, Body, Mode, Fingerprint string }](t, "fingerprints.json") {
		var cfg middleware.IdempotencyConfig
		r := httptest.NewRequest(c.Method, c.Target, strings.NewReader(c.Body))
		r.Header.Set("Content-Type", c.ContentType)
		if c.Path != "" {
			r.URL.Path = c.Path
		}
		switch c.Mode {
		case "json":
			cfg.Fingerprint = middleware.FingerprintJSON
		case "parsed":
			r.FormValue("any")
		}
		if got := newIdemDesk(t).serve(cfg, httptest.NewRecorder(), r, idemAttempt).Fingerprint; hex.EncodeToString(got[:]) != c.Fingerprint {
			t.Errorf("%s: the fingerprint is %x, want %s", c.Name, got, c.Fingerprint)
		}
	}
}

type idemStoredCase struct {
	Name, Stored, Body     string
	Status                 int
	Outer, Header, Trailer http.Header
	Refused                int // the status that a duplicate gets, for a response that was not kept
}

func (c idemStoredCase) stored(t testing.TB) string {
	stored, err := hex.DecodeString(c.Stored)
	if err != nil {
		t.Fatal(err)
	}
	return string(stored)
}

func TestStoredResponsesArePinned(t *testing.T) {
	for _, c := range readIdemGolden[idemStoredCase](t, "stored-responses.json") {
		got := replayIdemRecord(t, c.stored(t), c.Outer)
		body, _ := io.ReadAll(got.Body)
		if c.Refused != 0 {
			if got.StatusCode != c.Refused || got.Header.Get("Idempotent-Original-Status") != "201" {
				t.Errorf("%s is read as %d %v", c.Name, got.StatusCode, got.Header)
			}
			continue
		}
		got.Header.Del("Idempotent-Replayed")
		if got.StatusCode != c.Status || string(body) != c.Body || !reflect.DeepEqual(got.Header, c.Header) || !reflect.DeepEqual(got.Trailer, c.Trailer) {
			t.Errorf("%s is read as %d %v %q %v", c.Name, got.StatusCode, got.Header, body, got.Trailer)
		}

		w := httptest.NewRecorder()
		maps.Copy(w.Header(), c.Outer)
		record := newIdemDesk(t).serve(middleware.IdempotencyConfig{}, w, httptest.NewRequest(http.MethodPost, "/", nil), func(w http.ResponseWriter, _ *http.Request) {
			clear(w.Header())
			maps.Copy(w.Header(), c.Header)
			w.WriteHeader(c.Status)
			_, _ = io.WriteString(w, c.Body)
			maps.Copy(w.Header(), c.Trailer)
		})
		if record.Result != c.stored(t) {
			t.Errorf("%s is written as %x", c.Name, record.Result)
		}
	}
}

func TestUnreadableResponseIsAnErrorAndNeverAMiss(t *testing.T) {
	good := readIdemGolden[idemStoredCase](t, "stored-responses.json")[0].stored(t)
	damaged := []string{"\x02" + good[1:], "a result that no handler wrote"}
	for n := range len(good) {
		damaged = append(damaged, good[:n])
	}
	for _, stored := range damaged {
		if got := replayIdemRecord(t, stored, nil); got.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("the record %q gave %d, want 503", stored, got.StatusCode)
		}
	}
}

// No record makes the wrapper panic or run the handler.
func FuzzStoredResponse(f *testing.F) {
	for _, c := range readIdemGolden[idemStoredCase](f, "stored-responses.json") {
		f.Add(c.stored(f))
	}
	f.Fuzz(func(t *testing.T, stored string) { replayIdemRecord(t, stored, nil) })
}
