package middleware

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A FingerprintFunc returns bytes that stand for a request's body: two bodies are
// the same if these are. The method, path and query are compared in any case.
//
// It may read r.Body, up to MaxRequestBytes, and the handler still sees all of it.
// One that does not, as when it returns a digest from a header, lets an upload
// of any size stream to the handler. To refuse the request with a status of its
// own, it returns an [*Error].
type FingerprintFunc func(r *http.Request) ([]byte, error)

// Records hold fingerprints, so how they are made must never change. One is the
// SHA-256 of the method, path, original path and query, each behind its length,
// then one of these bytes, then what stands for the body.
const (
	bodyAsBytes     = 'b'
	bodyAsMultipart = 'm'
	bodyAsForm      = 'f'
	bodyAsCustom    = 'c'
)

var errBodyConsumed = errors.New("the request's body was read before Idempotency and not put back; " +
	"restore r.Body in the wrapper or Scope that reads it, or set IdempotencyConfig.Fingerprint")

func (b *keyedBody) fingerprint(r *http.Request, custom FingerprintFunc) (sum [32]byte, err error) {
	var content []byte
	kind := byte(bodyAsCustom)
	if custom != nil {
		content, err = b.customContent(r, custom)
	} else {
		kind, content, err = b.defaultContent(r)
	}
	if err != nil {
		return sum, err
	}
	path := r.URL.EscapedPath()
	text := make([]byte, 0, 256)
	for _, part := range [...]string{r.Method, path, originalPath(r, path), sortedQuery(r.URL.RawQuery)} {
		text = appendSized(text, part)
	}
	hash := sha256.New()
	hash.Write(append(text, kind))
	hash.Write(content)
	hash.Sum(sum[:0])
	return sum, nil
}

func appendSized(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// originalPath returns the path that the client sent if a wrapper such as
// http.StripPrefix has changed it, so that /v1/x and /v2/x stay apart.
func originalPath(r *http.Request, path string) string {
	if sent, _, _ := strings.Cut(r.RequestURI, "?"); sent == path || sent == "" {
		return ""
	}
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil && sent.EscapedPath() != path {
		return sent.EscapedPath()
	}
	return ""
}

// sortedQuery orders a query by name. The values of one name keep their order.
func sortedQuery(raw string) string {
	if raw == "" {
		return ""
	}
	values, err := url.ParseQuery(raw)
	if err != nil { // parsing dropped a part, which the handler may still read
		return "?" + raw
	}
	return values.Encode()
}

func (b *keyedBody) customContent(r *http.Request, custom FingerprintFunc) ([]byte, error) {
	copied := r.WithContext(r.Context())
	copied.Body = fingerprintReader{b}
	defer removeUploads(copied, r)
	content, err := custom(copied)
	if fault := b.fault(); fault != nil { // even if the function took no notice of it
		return nil, fault
	}
	if b.consumed(r) {
		return nil, errBodyConsumed
	}
	return content, err
}

// consumed reports whether the body had been read before it got here. Every such
// request would look the same.
func (b *keyedBody) consumed(r *http.Request) bool {
	return b.keptErr != nil && len(b.kept) == 0 && r.ContentLength > 0
}

func (b *keyedBody) defaultContent(r *http.Request) (kind byte, content []byte, err error) {
	// An outer wrapper, such as a CSRF check, may have parsed the body.
	if form := r.MultipartForm; form != nil && len(form.Value)+len(form.File) > 0 {
		content, err = formDigest(r)
		return bodyAsForm, content, err
	}
	b.keepAll(r.ContentLength)
	if err := b.fault(); err != nil {
		return 0, nil, err
	}
	if len(r.PostForm) > 0 && len(b.kept) == 0 {
		content, err = formDigest(r)
		return bodyAsForm, content, err
	}
	if b.consumed(r) {
		return 0, nil, errBodyConsumed
	}
	if digest, ok := multipartDigest(r.Header["Content-Type"], b.kept); ok {
		return bodyAsMultipart, digest, nil
	}
	return bodyAsBytes, b.kept, nil
}

// multipartDigest covers each part's headers and bytes, in order, and not the
// boundary. It reports false for a body that is not well-formed multipart.
func multipartDigest(contentType []string, body []byte) ([]byte, bool) {
	const prefix = "multipart/"
	if len(contentType) == 0 || len(contentType[0]) < len(prefix) || !strings.EqualFold(contentType[0][:len(prefix)], prefix) {
		return nil, false
	}
	_, params, err := mime.ParseMediaType(contentType[0])
	if err != nil {
		return nil, false
	}
	all, parts := sha256.New(), multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for count := 0; ; count++ {
		part, err := parts.NextRawPart()
		if err != nil {
			return all.Sum(nil), err == io.EOF && count > 0 //nolint:errorlint // a wrapped EOF is a body cut short
		}
		digest, err := partDigest(part.Header, part)
		if err != nil {
			return nil, false
		}
		all.Write(digest)
	}
}

func partDigest(header map[string][]string, content io.Reader) ([]byte, error) {
	hash := sha256.New()
	hash.Write(appendSized(nil, url.Values(header).Encode()))
	_, err := io.CopyBuffer(hash, content, make([]byte, 512)) // a body can hold thousands of small parts
	return hash.Sum(nil), err
}

// formDigest covers a form that has already been parsed, with its files.
func formDigest(r *http.Request) ([]byte, error) {
	all := sha256.New()
	all.Write(appendSized(nil, r.PostForm.Encode()))
	if r.MultipartForm == nil {
		return all.Sum(nil), nil
	}
	all.Write(appendSized(nil, url.Values(r.MultipartForm.Value).Encode()))
	for _, name := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
		for _, upload := range r.MultipartForm.File[name] {
			file, err := upload.Open()
			if err != nil {
				return nil, err
			}
			digest, err := partDigest(upload.Header, file)
			if err := errors.Join(err, file.Close()); err != nil {
				return nil, err
			}
			all.Write(digest)
		}
	}
	return all.Sum(nil), nil
}
