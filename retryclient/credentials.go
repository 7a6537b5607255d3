package retryclient

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

func containsAny(s string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s, word) })
}

func (t *Transport) namedCredential(name string) bool {
	return slices.ContainsFunc(t.cfg.Credentials, func(c string) bool { return strings.EqualFold(strings.TrimSpace(c), name) })
}

func (t *Transport) isCredentialHeader(name string) bool {
	name = strings.ToLower(name)
	return t.namedCredential(name) || !containsAny(name, "idempotency", "sec-websocket-key") &&
		containsAny(name, "auth", "key", "token", "secret", "cookie", "session", "signature", "credential", "passw", "jwt")
}

// isCredentialParam is narrower, since dropping a parameter such as "author" or
// "page_token" would change what the request means.
func (t *Transport) isCredentialParam(name string) bool {
	switch bare := strings.ReplaceAll(strings.ReplaceAll(strings.ToLower(name), "_", ""), "-", ""); bare {
	case "key", "token", "auth", "sig", "jwt":
		return true
	default:
		return t.namedCredential(name) || containsAny(bare, "apikey", "apitoken", "accesskey", "accesstoken", "authtoken", "privatetoken",
			"securitytoken", "subscriptionkey", "secret", "signature", "credential", "password")
	}
}

// credentialPair splits one name=value of a query, and reports whether it is a credential.
func (t *Transport) credentialPair(pair string) (name, value string, is bool) {
	name, value, _ = strings.Cut(pair, "=")
	if decoded, err := url.QueryUnescape(name); err == nil {
		name = decoded
	}
	return name, value, name != "" && t.isCredentialParam(name)
}

func (t *Transport) eachCredential(req *http.Request, visit func(name, value string)) {
	for name, lines := range req.Header {
		if t.isCredentialHeader(name) {
			for _, line := range lines {
				visit(name, line)
			}
		}
	}
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		if name, value, is := t.credentialPair(pair); is {
			visit(name, value)
		}
	}
}

// dropCredentials removes from out, a deep copy, the credentials that it still shares
// with the header of in and the query of asked.
func (t *Transport) dropCredentials(out, in *http.Request, asked *url.URL) {
	for name, lines := range in.Header {
		// After a redirect, Referer holds the query of the URL before.
		if t.isCredentialHeader(name) || strings.EqualFold(name, "Referer") {
			out.Header[name] = slices.DeleteFunc(out.Header[name], func(line string) bool { return slices.Contains(lines, line) })
			if len(out.Header[name]) == 0 {
				delete(out.Header, name)
			}
		}
	}
	theirs := asked.Query()
	out.URL.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(out.URL.RawQuery, "&"), func(pair string) bool {
		name, value, is := t.credentialPair(pair)
		decoded, _ := url.QueryUnescape(value) // what cannot be decoded is matched as written
		return is && (strings.Contains(asked.RawQuery, pair) || slices.Contains(theirs[name], decoded))
	}), "&")
	if out.URL.User.String() == asked.User.String() {
		out.URL.User = nil
	}
	if out.Host == in.Host {
		out.Host = ""
	}
}
