package policy

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/middleware"
)

const maxKeyParts = 8

var (
	headerKey  = regexp.MustCompile(`(?i)^header\s*[:=\s]\s*(.*)$`)
	headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]{1,128}$") // RFC 9110, section 5.6.2
)

// A key says whose request this is.
type key struct {
	id    string // the same for every spelling of one key in the file
	of    middleware.KeyFunc
	shown bool   // its values are no credentials
	first []*key // of a first_of
}

func (env *environment) newKey(id string, of middleware.KeyFunc) *key {
	return &key{id: id, of: of, shown: slices.ContainsFunc(env.ShowKeys, func(name string) bool { return keyID(name) == keyID(id) })}
}

// keyID gives every spelling of a key's name the same text.
func keyID(name string) string { return strings.ToLower(strings.Join(strings.Fields(name), "")) }

// leaf returns the key that gave raw, which k's function returned, and its value.
func (k *key) leaf(raw string) (*key, string) {
	for k.first != nil {
		k, raw = k.first[raw[0]-'0'], raw[len("0:"):]
	}
	return k, raw
}

func (k *key) addLeaves(to map[string]*key) {
	if k.first == nil {
		to[keyID(k.id)] = k
	}
	for _, part := range k.first {
		part.addLeaves(to)
	}
}

// spell returns what k's function would for the caller that q describes, or "".
func (k *key) spell(q *Query) string {
	if k.first == nil {
		return k.canonical(cmp.Or(q.Keys[keyID(k.id)], q.Key))
	}
	if _, err := netip.ParseAddr(q.Key); err == nil && slices.ContainsFunc(k.first, func(part *key) bool { return part.id == "ip" }) {
		keys := maps.Clone(q.Keys)
		keys["ip"] = cmp.Or(keys["ip"], q.Key)
		q = &Query{Keys: keys} // an address is no other part's value
	}
	for i, part := range k.first {
		if raw := part.spell(q); raw != "" {
			return strconv.Itoa(i) + ":" + raw
		}
	}
	return ""
}

// canonical turns an address into the key of a client that has it, such as its /64.
func (k *key) canonical(value string) string {
	addr, err := netip.ParseAddr(strings.TrimSpace(value))
	if err != nil || k.id != "ip" {
		return value
	}
	raw, _ := k.of(&http.Request{RemoteAddr: netip.AddrPortFrom(addr, 0).String(), URL: new(url.URL), Header: http.Header{}})
	return cmp.Or(raw, value)
}

func keyFields() []field[*key] {
	return []field[*key]{
		{"header", func(r *reader, v value, k **key) {
			if name, ok := r.text(v, "a header's name"); ok {
				*k = r.keyByHeader(v, name)
			}
		}},
		{"first_of", func(r *reader, v value, k **key) { *k = r.combinedKey(v, "first_of", middleware.FirstOf) }},
		{"join", func(r *reader, v value, k **key) { *k = r.combinedKey(v, "join", middleware.Join) }},
	}
}

// key returns nil after a problem.
func (r *reader) key(v value) (k *key) {
	if v.node.Kind == yaml.MappingNode {
		before := r.failures
		if given := readFields(r, v, keyFields(), &k); len(given) != 1 && r.failures == before {
			r.fail(v, "a key is of exactly one kind", "give one of header, first_of and join")
		}
		return k
	}
	text, ok := r.text(v, "a key such as ip, header:X-Api-Key, {first_of: [a, b]} or {join: [a, b]}")
	if !ok {
		return nil
	}
	if m := headerKey.FindStringSubmatch(text); m != nil {
		return r.keyByHeader(v, m[1])
	}
	if k = r.env.keys[strings.ToLower(text)]; k == nil {
		r.failUnknown(v, "key", text, append(slices.Sorted(maps.Keys(r.env.keys)), "header:NAME"))
	}
	return k
}

func (r *reader) keyByHeader(v value, name string) *key {
	if !headerName.MatchString(name) {
		r.fail(v, quote(name)+" is not a header's name", "write the name alone, as in header:X-Api-Key")
		return nil
	}
	return r.env.newKey("header:"+http.CanonicalHeaderKey(name), middleware.ByHeader(name))
}

func (r *reader) combinedKey(v value, kind string, combine func(...middleware.KeyFunc) middleware.KeyFunc) *key {
	items := r.items(v)
	if len(items) == 0 || len(items) > maxKeyParts {
		r.fail(v, "the list has too few keys or too many", "list from 1 to 8")
		return nil
	}
	var parts []*key
	var ids []string
	var funcs []middleware.KeyFunc
	for _, item := range items {
		if part := r.key(item); part != nil {
			parts, ids, funcs = append(parts, part), append(ids, part.id), append(funcs, part.of)
		}
	}
	if len(parts) < len(items) {
		return nil
	}
	k := r.env.newKey(kind+"("+strings.Join(ids, ",")+")", combine(funcs...))
	if kind == "first_of" {
		k.first = parts
	}
	return k
}
