// Package fingerprint says when two HTTP requests are the same one.
//
// Records hold fingerprints, so how they are made must never change. One is the
// SHA-256 of the method, path, original path and query, each behind its length,
// then a byte for the kind of body, then what stands for the body.
package fingerprint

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

const (
	bodyAsBytes     = 'b'
	bodyAsMultipart = 'm'
	bodyAsForm      = 'f'
	bodyAsCustom    = 'c'
)

// Sum returns r's fingerprint. If custom is not nil, it writes what stands for the body.
func (b *Body) Sum(r *http.Request, custom func(io.Writer, *http.Request) error) (sum [32]byte, err error) {
	path := escapedPath(r.URL)
	text := make([]byte, 0, 256)
	for _, part := range [...]string{r.Method, path, originalPath(r, path), sortedQuery(r.URL.RawQuery)} {
		text = appendSized(text, part)
	}
	if custom != nil {
		hash := sha256.New()
		hash.Write(append(slices.Clone(text), bodyAsCustom)) // the copy keeps text on the stack
		return Peek(b, r, func(r *http.Request) ([32]byte, error) {
			err := custom(hash, r)
			return [32]byte(hash.Sum(nil)), err
		})
	}
	kind, content, err := b.content(r)
	hash := sha256.New()
	hash.Write(append(text, kind))
	hash.Write(content)
	hash.Sum(sum[:0])
	return sum, err
}

func appendSized(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// escapedPath is u.EscapedPath, except that it never turns %2F into a slash, as
// that does once the path has a character, such as "|", that should be escaped.
func escapedPath(u *url.URL) string {
	if strings.Contains(strings.ToUpper(u.RawPath), "%2F") {
		if path, _ := url.PathUnescape(u.RawPath); path == u.Path {
			return u.RawPath
		}
	}
	return u.EscapedPath()
}

// originalPath returns the path that the client sent if a wrapper such as
// http.StripPrefix has changed it, so that /v1/x and /v2/x stay apart.
func originalPath(r *http.Request, path string) string {
	if sent, _, _ := strings.Cut(r.RequestURI, "?"); sent == path || sent == "" {
		return ""
	}
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil && escapedPath(sent) != path {
		return escapedPath(sent)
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

func (b *Body) content(r *http.Request) (kind byte, content []byte, err error) {
	// An outer wrapper, such as a CSRF check, may have parsed the body.
	if r.MultipartForm != nil && len(r.MultipartForm.Value)+len(r.MultipartForm.File) > 0 ||
		len(b.all()) == 0 && len(r.PostForm) > 0 && b.declared <= b.limit {
		content, err = formDigest(r)
		return bodyAsForm, content, err
	}
	if err := b.fault(); err != nil {
		return 0, nil, err
	}
	if digest, ok := multipartDigest(r.Header["Content-Type"], *b.kept); ok {
		return bodyAsMultipart, digest, nil
	}
	return bodyAsBytes, *b.kept, nil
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
