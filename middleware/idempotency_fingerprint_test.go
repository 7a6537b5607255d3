package middleware_test

import (
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const idemReused = "422 idempotency_key_reused"

func TestFingerprintCoversMethodPathQueryAndBody(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{}, idemEcho)
		const first = "POST /a/b?x=1&y=a+b&x=2"
		a.want(a.send(a.request(first, "body")), "200 body")
		for _, same := range []string{first, "POST /a/b?y=a%20b&x=1&x=2"} {
			a.want(a.send(a.request(same, "body", "User-Agent: other")), "200 replayed body")
		}
		for _, other := range []string{
			"PATCH /a/b?x=1&y=a+b&x=2", "POST /a/c?x=1&y=a+b&x=2", "POST /a%2Fb?x=1&y=a+b&x=2",
			"POST /a/b?x=2&y=a+b&x=1", "POST /a/b", first + "&z=%zz", first + "&z=1;w=2",
		} {
			a.want(a.send(a.request(other, "body")), idemReused)
		}
		for _, other := range []string{"", "body ", "Body"} {
			a.want(a.send(a.request(first, other)), idemReused)
		}

		a = b.serve(idemSetup{outer: func(next http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("/v1/", http.StripPrefix("/v1", next))
			mux.Handle("/v2/", http.StripPrefix("/v2", next))
			return mux
		}}, idemEcho)
		a.want(a.send(a.request("POST /v1/pay", "")), "200")
		a.want(a.send(a.request("POST /v2/pay", "")), idemReused)
	})
}

// upload returns a multipart request with a new boundary.
func (a *idemAPI) upload(note, filename, content string) *http.Request {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	_ = form.WriteField("note", note) // a strings.Builder cannot fail
	file, _ := form.CreateFormFile("file", filename)
	_, _ = io.WriteString(file, content)
	_ = form.Close()
	return a.request("POST /upload", body.String(), "Content-Type: "+form.FormDataContentType())
}

func idemReadUpload(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseMultipartForm(1); err != nil {
		http.Error(w, "malformed", http.StatusBadRequest)
		return
	}
	file, _, _ := r.FormFile("file")
	defer file.Close()
	_, _ = io.Copy(w, file)
}

func TestMultipartWithANewBoundaryIsTheSameRequest(t *testing.T) {
	parse := func(_ http.ResponseWriter, r *http.Request) { _ = r.ParseMultipartForm(1 << 20) }
	overEveryWire(t, func(b *idemBed) {
		for _, s := range []idemSetup{{}, {outer: idemOuter(parse)}} {
			a := b.serve(s, idemReadUpload)
			a.want(a.send(a.upload("hi", "a.txt", "content")), "200 content")
			a.want(a.send(a.upload("hi", "a.txt", "content")), "200 replayed content")
			a.want(a.send(a.upload("ho", "a.txt", "content")), idemReused)
			a.want(a.send(a.upload("hi", "b.txt", "content")), idemReused)
			a.want(a.send(a.upload("hi", "a.txt", "contenT")), idemReused)
		}
		a, malformed := b.serve(idemSetup{}, idemEcho), "Content-Type: multipart/form-data; boundary=x"
		a.want(a.send(a.request("POST /upload", "one", malformed)), "200 one")
		a.want(a.send(a.request("POST /upload", "two", malformed)), idemReused)
	})
}

func TestNoTemporaryFileIsLeft(t *testing.T) {
	inForm := func(r *http.Request) ([]byte, error) { return nil, r.ParseMultipartForm(1) }
	overEveryWire(t, func(b *idemBed) {
		dir := b.TempDir()
		b.Setenv("TMPDIR", dir)
		files := func() int { entries, _ := os.ReadDir(dir); return len(entries) }
		a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Fingerprint: inForm}}, func(w http.ResponseWriter, r *http.Request) {
			idemReadUpload(w, r)
			fmt.Fprint(w, " ", files())
			idemFirst(func(http.ResponseWriter, *http.Request) { panic("boom") })(httptest.NewRecorder(), r)
		})
		for _, want := range []string{"broken", "200 content 1", "200 replayed content 1"} {
			if a.want(a.send(a.upload("", "a.txt", "content")), want); files() != 0 {
				a.Errorf("%d files are left after %q", files(), want)
			}
		}
	})
}

func TestBodyThatAnOuterWrapperReadIsNeverTakenForEmpty(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		const form = "Content-Type: application/x-www-form-urlencoded"
		a := b.serve(idemSetup{outer: idemOuter(func(_ http.ResponseWriter, r *http.Request) { r.FormValue("csrf") })}, idemAttempt)
		a.want(a.send(a.request("POST /pay", "amount=1", form)), "201 1")
		a.want(a.send(a.request("POST /pay", "amount=1", form)), "201 replayed 1")
		a.want(a.send(a.request("POST /pay", "amount=2", form)), idemReused)

		// A form that did not come from the body does not stand for it.
		a = b.serve(idemSetup{outer: idemOuter(func(_ http.ResponseWriter, r *http.Request) { r.PostForm = map[string][]string{"a": {"b"}} })}, idemAttempt)
		a.want(a.post(), "201 1")
		a.want(a.send(a.request("POST /pay", "other")), idemReused)

		drain := idemOuter(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		for _, fingerprint := range []middleware.FingerprintFunc{nil, middleware.FingerprintJSON} {
			a = b.serve(idemSetup{outer: drain, config: middleware.IdempotencyConfig{Fingerprint: fingerprint}}, idemAttempt)
			a.want(a.post(), "500 internal_error")
		}
	})
}

func TestJSONFingerprintIgnoresOnlySpelling(t *testing.T) {
	// The bodies in one group are the same, and no others.
	groups := [][]string{
		{`{"a":1,"b":[true,null,{"c":"é","d":{}}]}`, " {\r\n\t\"b\" : [ true , null , {\"d\":{ }, \"c\":\"\\u00e9\"} ], \"a\":1 }\n"},
		{`{"a":1,"b":[null,true,{"c":"é","d":{}}]}`},
		{`9007199254740993`}, {`9007199254740992`}, {`0.1`}, {`0.10000000000000000001`}, {`1`}, {`1.0`}, {`"1"`}, {`1e400`}, {`1e401`},
		{`{"a":1,"a":2}`}, {`{"a":2,"a":1}`}, {`{"a":2}`}, {`{"a":1,"A":2}`}, {`{"A":2,"a":1}`},
		{`[[1],2]`}, {`[[1,2]]`}, {`["a","b"]`}, {`["ab"]`}, {`[]`}, {`{}`}, {`null`}, {`"null"`},
		{"\"\xff\""}, {"\"\xfe\""}, {`"\ud800"`}, {`"\ud801"`},
		{``}, {`{"a":1`}, {`{"a": 1`}, {`1 1`}, {`1 2`}, {strings.Repeat("[", 20_000)},
	}
	seen := map[string]int{}
	for group, bodies := range groups {
		for i, body := range bodies {
			got, err := middleware.FingerprintJSON(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
			if earlier, ok := seen[string(got)]; err != nil || ok != (i > 0) || ok && earlier != group {
				t.Errorf("%.40q: error %v; the same as an earlier body: %v, in group %d", body, err, ok, earlier)
			}
			seen[string(got)] = group
		}
	}
	overEveryWire(t, func(b *idemBed) {
		a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Fingerprint: middleware.FingerprintJSON}}, idemEcho)
		a.want(a.send(a.request("POST /pay", groups[0][0])), "200 "+groups[0][0])
		a.want(a.send(a.request("POST /pay", groups[0][1])), "200 replayed "+groups[0][0])
		a.want(a.send(a.request("POST /pay", groups[1][0])), idemReused)
		a.want(a.send(a.request("POST /pay?x", groups[0][0])), idemReused)
	})
}

func TestBodyIsReadUpToItsLimitBeforeAnyClaim(t *testing.T) {
	careless := func(r *http.Request) ([]byte, error) { body, _ := io.ReadAll(r.Body); return body, nil }
	overEveryWire(t, func(b *idemBed) {
		for limit, cfg := range map[int]middleware.IdempotencyConfig{1 << 20: {}, 700: {MaxRequestBytes: 700, Fingerprint: careless}} {
			a := b.serve(idemSetup{config: cfg}, func(w http.ResponseWriter, r *http.Request) {
				n, err := io.Copy(io.Discard, r.Body)
				fmt.Fprint(w, n, err)
			})
			for _, c := range []struct {
				size     int
				declared bool
				want     string
			}{
				{limit + 1, true, "413 request_too_large"}, {limit + 1, false, "413 request_too_large"},
				{limit, true, fmt.Sprint("200 ", limit, " <nil>")}, {limit, false, fmt.Sprint("200 replayed ", limit, " <nil>")},
			} {
				r := a.request("POST /pay", strings.Repeat("x", c.size), "Expect: 100-continue") // or its upload races the refusal
				if !c.declared {
					r.ContentLength = -1
				}
				if a.want(a.send(r), c.want); c.size > limit && len(a.faulty.Calls()) > 0 {
					a.Errorf("a body over the limit reached the store: %v", a.faulty.Calls())
				}
			}
		}
	})
}

func TestBodyThatCannotBeReadIsRefused(t *testing.T) {
	overEveryWire(t, func(b *idemBed) {
		for want, err := range map[string]error{
			"400 request_unreadable": io.ErrUnexpectedEOF, "408 request_timeout": os.ErrDeadlineExceeded, "413 request_too_large": &http.MaxBytesError{Limit: 1},
		} {
			a := b.serve(idemSetup{outer: idemOuter(func(_ http.ResponseWriter, r *http.Request) {
				r.Body = io.NopCloser(io.MultiReader(r.Body, iotest.ErrReader(err)))
			})}, idemEcho)
			if a.want(a.post(), want); len(a.faulty.Calls()) > 0 {
				a.Errorf("the store was called: %v", a.faulty.Calls())
			}
		}
	})
}

func TestCustomFingerprintLetsAnUploadStream(t *testing.T) {
	byPrefix := func(r *http.Request) ([]byte, error) { return io.ReadAll(io.LimitReader(r.Body, 2)) }
	byHeader := func(r *http.Request) ([]byte, error) { return []byte(r.Header.Get("Content-Digest")), nil }
	overEveryWire(t, func(b *idemBed) {
		for _, fingerprint := range []middleware.FingerprintFunc{byPrefix, byHeader} {
			a := b.serve(idemSetup{config: middleware.IdempotencyConfig{Fingerprint: fingerprint, MaxRequestBytes: 4}}, idemEcho)
			stream := func(ctx context.Context, runs int64) (*io.PipeWriter, <-chan idemReply) {
				r := a.request("POST /upload", "", "Content-Digest: one").WithContext(ctx)
				body, feed := io.Pipe()
				r.Body, r.GetBody, r.ContentLength = body, nil, -1
				done := a.sendLater(r)
				fmt.Fprint(feed, "begun, ")
				a.await("the handler to start before the upload ends", func() bool { return a.runs.Load() == runs })
				return feed, done
			}
			// The handler's 400 for an upload that broke off is not the request's answer.
			feed, done := stream(a.Context(), 1)
			feed.CloseWithError(io.ErrUnexpectedEOF)
			<-done
			a.await("the key to be free", func() bool {
				record, err := a.runner.Lookup(a.Context(), "alice", "k")
				return err == nil && record.State == store.RecordNone
			})

			feed, done = stream(a.Context(), 2)
			fmt.Fprint(feed, "ended")
			feed.Close()
			a.want(<-done, "200 begun, ended")
			a.want(a.send(a.request("POST /upload", "begun", "Content-Digest: one")), "200 replayed begun, ended")
			a.want(a.send(a.request("POST /upload", "other", "Content-Digest: two")), idemReused)
		}
	})
}
