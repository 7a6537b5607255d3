package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/mend"
)

// A reader turns one version of the file into blocks, and gathers its problems.
type reader struct {
	env      *environment
	patterns map[string]pattern
	problems []Problem
	failures int // every problem, listed or not

	halfWritten bool // and that is the only problem
	nested      bool // some field would be valid a level higher too, so a slip in indentation need not show
}

// A value is a node of the file, with where to report it.
type value struct {
	node  *yaml.Node // never an alias
	place *yaml.Node // nil for the file as a whole
	path  string
}

// An entry is a value in a mapping. It is reported at its name.
type entry struct {
	name string
	id   string // the same for every spelling of name
	value
}

// fail records a problem. It returns false, for its caller to return.
func (r *reader) fail(at value, message, mend string) bool {
	if r.failures++; len(r.problems) < maxProblems {
		p := Problem{Path: at.path, Message: message, Mend: mend}
		if at.place != nil {
			p.Line, p.Column = at.place.Line, at.place.Column
		}
		r.problems = append(r.problems, p)
	}
	return false
}

// failLimit records why ratelimit refuses a limit, or with none named a list.
func (r *reader) failLimit(at value, limit string, reason error, otherwise string) {
	e, ok := errors.AsType[*mend.Error](reason)
	if !ok {
		e = &mend.Error{Cause: reason.Error(), Mend: otherwise}
	}
	if limit != "" {
		limit = "limit " + quote(limit) + ": "
	}
	r.fail(at, limit+e.Cause, e.Mend)
}

// failUnknown reports a word that is none of known.
func (r *reader) failUnknown(at value, what, word string, known []string) bool {
	mend := "" // past the problems that are listed, the search would be wasted
	if len(r.problems) < maxProblems {
		mend = suggest(word, known)
	}
	return r.fail(at, "unknown "+what+" "+quote(word), mend)
}

// report returns the problems, or nil if there are none.
func (r *reader) report(file string, cause error) error {
	if r.failures == 0 {
		return nil
	}
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, a.Column-b.Column) })
	return &Error{File: file, Problems: r.problems, Omitted: r.failures - len(r.problems), cause: cause}
}

// expect checks v's kind. want describes a right value.
func (r *reader) expect(v value, kind yaml.Kind, want string) bool {
	switch {
	case isNull(v.node):
		return r.fail(v, "the value is missing", "write "+want)
	case v.node.Kind == kind:
		return true
	case v.node.Kind == yaml.SequenceNode:
		return r.fail(v, "a list does not belong here", "write "+want)
	case v.node.Kind == yaml.MappingNode:
		return r.fail(v, "a mapping does not belong here", "write "+want)
	}
	return r.fail(v, quote(v.node.Value)+" does not belong here", "write "+want)
}

// entries returns a mapping's own entries, and then those that it merges in with
// "<<" and does not override. id gives a name's one spelling.
func (r *reader) entries(v value, want string, id func(string) string) []entry {
	if !r.expect(v, yaml.MappingNode, want) {
		return nil
	}
	var all []entry
	var merges []value
	for pair := range slices.Chunk(rejoin(v.node), 2) {
		key, child := follow(pair[0]), value{node: follow(pair[1]), place: pair[0], path: v.path}
		switch {
		case key.Kind != yaml.ScalarNode:
			r.fail(child, "a name must be text", "put it in quotes")
		case key.Style == 0 && strings.HasSuffix(key.Value, `"`) && (strings.HasPrefix(key.Value, "//") || strings.HasPrefix(key.Value, "/*")):
			// In JSON, YAML takes such a comment for the start of the next name.
			r.fail(child, "this is not how a comment is written", fmt.Sprintf("start the comment on line %d with #, or remove it", key.Line))
		case key.Value == "<<":
			merges = append(merges, r.items(child)...)
		default:
			name := tidy(key.Value)
			child.path = childPath(v.path, name)
			all = append(all, entry{name, id(name), child})
		}
	}
	if len(merges) == 0 {
		return all
	}
	seen := map[string]bool{}
	for _, e := range all {
		seen[e.id] = true
	}
	for _, m := range merges {
		m.path = v.path
		merged := slices.DeleteFunc(r.entries(m, `an alias of a mapping, as in "<<: *defaults"`, id), func(e entry) bool { return seen[e.id] })
		for _, e := range merged {
			seen[e.id] = true
		}
		all = append(all, merged...)
	}
	return all
}

// items returns a list's values. Any other value is a list of one.
func (r *reader) items(v value) []value {
	if v.node.Kind != yaml.SequenceNode {
		return []value{v}
	}
	items := make([]value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = value{node: follow(n), place: n, path: fmt.Sprintf("%s[%d]", v.path, i)}
	}
	return items
}

// rejoin returns n's content, less the cuts that YAML makes at a comma in brackets where
// the writer meant none: [10,500/day], [5/min, lockout=1h], {cost: 1,000}, {limits: 1/s, 9/h}.
func rejoin(n *yaml.Node) (content []*yaml.Node) {
	if n.Style&yaml.FlowStyle == 0 {
		return n.Content
	}
	for i := 0; i < len(n.Content); i++ {
		joined, last := *n.Content[i], n.Content[i]
		texts := []string{last.Value}
		for ; i+1 < len(n.Content) && isPlain(last) && isPlain(n.Content[i+1]); i++ {
			next, space := n.Content[i+1], " "
			if next.Line == last.Line && next.Column == last.Column+utf8.RuneCountInString(last.Value)+1 {
				space = ""
			}
			if n.Kind == yaml.MappingNode {
				if i%2 == 0 || n.Content[i+2].Value != "" || !isNull(n.Content[i+2]) || !isDigit(next.Value[0]) && !option.MatchString(next.Value) {
					break
				}
				i++ // the name's value, which it lacks
			} else if !option.MatchString(next.Value) && !cutNumber.MatchString(last.Value+"\x00"+space+next.Value) {
				break
			}
			last, texts = next, append(texts, space+next.Value)
		}
		joined.Value = strings.Join(texts, ",")
		content = append(content, &joined)
	}
	return content
}

var (
	option    = regexp.MustCompile(`(?i)^(burst|day|zone|lockout|name)\s*=`)
	cutNumber = regexp.MustCompile(`^\d+\x00\d|\d\x00\d+$`)
)

func isPlain(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Style == 0 && n.Value != "" }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func childPath(parent, name string) string {
	switch {
	case !isName(name) || strings.Contains(name, "."):
		return parent + "[" + quote(name) + "]"
	case parent == "":
		return name
	}
	return parent + "." + name
}

// A field is one named part of a T. The lists of these are the file's format.
type field[T any] struct {
	name string
	read func(*reader, value, *T) // nil leaves that to the caller of readFields
}

func fieldNames[T any](fields []field[T]) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}

func findField[T any](fields []field[T], name string) int {
	name = fold(name)
	return slices.IndexFunc(fields, func(f field[T]) bool { return fold(f.name) == name })
}

// readFields reads the mapping v into t. It returns the fields that v has, or nil
// if v is no mapping.
func readFields[T any](r *reader, v value, fields []field[T], t *T) map[string]value {
	names := fieldNames(fields)
	entries := r.entries(v, "a mapping of the fields "+strings.Join(names, ", "), fold)
	if v.node.Kind != yaml.MappingNode {
		return nil
	}
	given := map[string]value{}
	for _, e := range entries {
		i := findField(fields, e.name)
		if i < 0 && option.MatchString(e.name+"=") && slices.Contains(names, "limits") {
			r.fail(e.value, "unknown field "+quote(e.name), "use one of "+strings.Join(names, ", ")+`, and write this inside a limit, as in "10/s burst 20", "1000/month day=15" or "5/min lockout=15m"`)
		} else if i < 0 {
			r.failUnknown(e.value, "field", e.name, names)
		} else if first, twice := given[names[i]]; twice {
			r.failTwice(e.value, first)
		} else if given[names[i]] = e.value; fields[i].read != nil {
			fields[i].read(r, e.value, t)
		}
	}
	return given
}

func (r *reader) failTwice(at, first value) bool {
	return r.fail(at, fmt.Sprintf("line %d has this already", first.place.Line), "keep one of the two")
}

// tidy drops the spaces around text, and the invisible characters that come along
// when it is pasted.
func tidy(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, text))
}

// fold makes on_outage, On-Outage and onOutage one word.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

const maxNameBytes = 64

// isName reports whether text can name a plan, target, key or cost.
func isName(text string) bool {
	return text != "" && len(text) <= maxNameBytes && !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
	})
}
