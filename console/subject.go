package console

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/netip"
	"net/url"
	"strings"
	"unicode"

	"github.com/weir/weir/ratelimit"
)

// A subject is the key that a page is about. One that was typed is shown, and
// passed on in forms, as it was typed. One that came from a client and may be a
// credential travels sealed, in Ref, so no page, URL or access log holds it.
type subject struct {
	raw        string
	Shown      string
	Typed, Ref string
}

// subjectOf reads "ref" or "key". With neither, raw is empty.
func (c *Console) subjectOf(form url.Values) (subject, error) {
	ref := form.Get("ref")
	if ref == "" {
		key := trim(form.Get("key"))
		return subject{raw: key, Shown: key, Typed: key}, nil
	}
	key, err := c.links.open(ref)
	if err != nil {
		return subject{}, errors.New("this link was made by another replica, or before a restart; type the key, or follow a new link")
	}
	return subject{raw: key, Shown: masked(key), Ref: ref}, nil
}

// masked returns a key as it may stand in a log.
func masked(key string) string { return (&ratelimit.Refusal{Key: key}).ShownKey() }

// trim drops what comes along when text is copied from a page or a message.
func trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// linkTo returns the address of the page of the key that r refused.
func (c *Console) linkTo(r *ratelimit.Refusal) string {
	q := url.Values{"page": {"key"}, "in": {placeName(r.Name, r.KeyName)}}
	// A browser changes line breaks and invalid UTF-8 in a form, so those are sealed too.
	if r.ShownKey() == r.Key && trim(r.Key) == r.Key && !strings.ContainsFunc(r.Key, unicode.IsControl) {
		q.Set("key", r.Key)
	} else {
		q.Set("ref", c.links.seal(r.Key))
	}
	return "?" + q.Encode()
}

// addressKey returns the key that ByIP gives an address by default, if that is
// not the text itself: people look up the address that they see in a log.
func addressKey(text string) string {
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if withPort, portErr := netip.ParseAddrPort(text); portErr == nil {
		addr = withPort.Addr()
	} else if err != nil {
		return ""
	}
	key := addr.Unmap().String()
	if !addr.Unmap().Is4() {
		key = netip.PrefixFrom(addr, 64).Masked().String()
	}
	if key == text {
		return ""
	}
	return key
}

// A sealer encrypts under a key that never leaves the process.
type sealer struct{ aead cipher.AEAD }

func newSealer() sealer {
	var key [32]byte
	_, _ = rand.Read(key[:])          // it never fails,
	block, _ := aes.NewCipher(key[:]) // nor do these, given AES and 32 bytes
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead}
}

func (s sealer) seal(text string) string {
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nil, nil, []byte(text), nil))
}

func (s sealer) open(ref string) (string, error) {
	sealed, err := base64.RawURLEncoding.DecodeString(ref)
	if err != nil {
		return "", err
	}
	text, err := s.aead.Open(nil, nil, sealed, nil)
	return string(text), err
}
