package retryclient

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"
)

var (
	// The parameters that name the signer in SigV4, OAuth 1, Digest, Hawk, HTTP
	// Signatures, EdgeGrid and their like.
	signerParam = regexp.MustCompile(`(?i)[ ,](?:credential=[^/,& ]+|(?:oauth_consumer_key|oauth_token|username|id|keyid|access|apikey|client_token|access_token)="?[^",;]+)`)
	// "SharedKey account:signature", and "AWS key:signature".
	signerPrefix = regexp.MustCompile(`(?i)^(?:aws|oss|shared\w+|[\w-]*hmac[\w-]*) [^:]+:`)
)

// accountOf returns the part of a credential that stays the same when it is signed
// anew for each request, or else all of it.
func accountOf(credential string) string {
	if strings.Contains(credential, `="`) || strings.Contains(credential, "ignature=") {
		if params := signerParam.FindAllString(credential, 4); params != nil {
			return strings.Join(params, "")
		}
	}
	if prefix := signerPrefix.FindString(credential); prefix != "" {
		return prefix
	}
	if token := credential[strings.LastIndexByte(credential, ' ')+1:]; strings.HasPrefix(token, "eyJ") {
		return subjectOf(token)
	}
	return credential
}

// subjectOf returns a JWT's claims, less those that differ between two tokens of one holder.
func subjectOf(token string) string {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	var claims map[string]json.RawMessage
	if text, err := base64.RawURLEncoding.DecodeString(payload); err != nil || json.Unmarshal(text, &claims) != nil {
		return token
	}
	for _, name := range [...]string{"iat", "exp", "nbf", "jti", "nonce", "uri", "uris", "htm", "htu", "qsh"} {
		delete(claims, name)
	}
	subject, err := json.Marshal(claims)
	if err != nil || len(claims) == 0 {
		return token
	}
	return string(subject)
}
