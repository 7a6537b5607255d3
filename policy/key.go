package policy

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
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
	id string // the same for every spelling of one key in the file
	of middleware.KeyFunc
}

func keyFields() []field[key] {
	return []field[key]{
		{"header", func(r *reader, v value, k *key) {
			if name, ok := r.text(v, "a header's name"); ok {
				*k = r.keyByHeader(v, name)
			}
		}},
		{"first_of", func(r *reader, v value, k *key) { *k = r.combinedKey(v, "first_of", middleware.FirstOf) }},
		{"join", func(r *reader, v value, k *key) { *k = r.combinedKey(v, "join", middleware.Join) }},
	}
}

func (r *reader) key(v value) (k key) {
	if v.node.Kind == yaml.MappingNode {
		before := r.failures
		if given := readFields(r, v, keyFields(), &k); len(given) != 1 && r.failures == before {
			r.fail(v, "a key is of exactly one kind", "give one of header, first_of and join")
		}
		return k
	}
	text, ok := r.text(v, "a key such as ip, header:X-Api-Key, {first_of: [a, b]} or {join: [a, b]}")
	if !ok {
		return k
	}
	if m := headerKey.FindStringSubmatch(text); m != nil {
		return r.keyByHeader(v, m[1])
	}
	k.id = strings.ToLower(text)
	if k.of = r.env.keys[k.id]; k.of == nil {
		r.failUnknown(v, "key", text, append(slices.Sorted(maps.Keys(r.env.keys)), "header:NAME"))
	}
	return k
}

func (r *reader) keyByHeader(v value, name string) key {
	if !headerName.MatchString(name) {
		r.fail(v, quote(name)+" is not a header's name", "write the name alone, as in header:X-Api-Key")
		return key{}
	}
	name = http.CanonicalHeaderKey(name)
	return key{id: "header:" + name, of: middleware.ByHeader(name)}
}

func (r *reader) combinedKey(v value, kind string, combine func(...middleware.KeyFunc) middleware.KeyFunc) key {
	items := r.items(v)
	if len(items) == 0 || len(items) > maxKeyParts {
		r.fail(v, "the list has too few keys or too many", "list from 1 to 8")
		return key{}
	}
	before := r.failures
	ids, parts := make([]string, len(items)), make([]middleware.KeyFunc, len(items))
	for i, item := range items {
		part := r.key(item)
		ids[i], parts[i] = part.id, part.of
	}
	if r.failures > before {
		return key{}
	}
	return key{id: kind + "(" + strings.Join(ids, ",") + ")", of: combine(parts...)}
}
