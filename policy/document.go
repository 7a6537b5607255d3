package policy

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxBlocks bounds the plans, the rules and the targets of a policy, each.
const maxBlocks = 1000

// A document is one version of the file, with its good and its malformed blocks.
type document struct {
	plans   section[plan]
	rules   section[rule]
	targets section[target]

	text    []byte
	outline []string // the place of each block, in the file's order
	closed  bool     // its syntax or its version marks its end
}

// A section is the blocks under one top-level field, in the file's order.
type section[T any] struct {
	blocks []*block[T]
	byID   map[string]*block[T]
	fields []field[T]
}

// A block is one plan, rule or target: what a reload takes or sets aside whole.
type block[T any] struct {
	id, name string
	at       value
	value    *T // nil if it is set aside
}

func documentFields() []field[document] {
	return []field[document]{
		{"version", nil}, // read before the others
		{"plans", func(r *reader, v value, d *document) {
			d.plans = readSection(r, v, "free: {limits: 100/min}", planFields(), strings.ToLower, r.plan)
		}},
		{"rules", func(r *reader, v value, d *document) {
			d.rules = readSection(r, v, "POST /login: {limits: 5/min}", ruleFields(), r.routeID, r.rule)
		}},
		{"targets", func(r *reader, v value, d *document) {
			d.targets = readSection(r, v, "billing: {limits: 50/s}", targetFields(), strings.ToLower, r.target)
		}},
		{"anchors", nil},
		{"$schema", nil},
	}
}

// document reads the file. It returns nil if none of it can be used.
func (r *reader) document(src source) *document {
	r.patterns = map[string]pattern{}
	if d := r.sections(src); !r.trapped(src.data) {
		return d
	}
	return nil
}

func (r *reader) sections(src source) *document {
	root, ok := r.root(src)
	if !ok {
		return nil
	}
	top := r.entries(root, `a mapping with "version: 1", and plans, rules or targets`, fold)
	if r.failures > 0 || !r.version(root, top) {
		return nil
	}
	d := &document{text: src.data, closed: root.node.Style&yaml.FlowStyle != 0 || top[len(top)-1].id == "version"}
	given := readFields(r, root, documentFields(), d)
	if r.failures == 0 && given["plans"].node == nil && given["rules"].node == nil && given["targets"].node == nil {
		r.fail(root, "the file has no plans, rules or targets", `add some; to limit nothing, write "rules: {}"`)
	}
	distrustAbove := func(entry) {}
	sections := map[string]interface {
		distrustLast(entry)
		ids() []string
	}{"plans": &d.plans, "rules": &d.rules, "targets": &d.targets}
	for _, e := range top {
		s := sections[e.id]
		if s == nil {
			distrustAbove(e)
			continue
		}
		for _, id := range s.ids() {
			d.outline = append(d.outline, e.id+" "+id)
		}
		distrustAbove = s.distrustLast
		delete(sections, e.id) // only its first mention was read
	}
	r.checkRules(d)
	r.checkTargets(d)
	return d
}

func (r *reader) version(root value, top []entry) bool {
	for _, e := range top {
		if e.id != "version" {
			continue
		}
		const mend = `"version: 1", the only version that this program reads`
		text, ok := r.text(e.value, mend)
		return ok && (text == "1" || text == "1.0" || r.fail(e.value, "unknown version "+quote(text), "write "+mend))
	}
	for _, e := range top {
		if nearest(e.name, []string{"version"}, 2) != "" {
			return r.failUnknown(e.value, "field", e.name, []string{"version"})
		}
	}
	root.path = "version"
	return r.fail(root, "the version is missing", `add "version: 1"`)
}

// readSection reads a mapping of blocks. id gives a name's one spelling.
func readSection[T any](r *reader, v value, example string, fields []field[T], id func(string) string, read func(entry) *T) section[T] {
	s := section[T]{byID: map[string]*block[T]{}, fields: fields}
	entries := r.entries(v, "a mapping with entries such as "+quote(example)+", or {} for none", id)
	if len(entries) > maxBlocks {
		r.fail(v, fmt.Sprintf("there are more than 1,000 entries: %d %s", len(entries), v.path), "remove some; a wildcard, or a plan with overrides, can stand for many")
		return s
	}
	for _, e := range entries {
		b, before := &block[T]{id: e.id, name: e.name, at: e.value}, r.failures
		if first := s.byID[b.id]; first != nil {
			r.failTwice(e.value, first.at)
			first.value = nil
			continue
		}
		if findField(fields, e.name) >= 0 && e.node.Kind != yaml.MappingNode {
			r.fail(e.value, "this field stands outside its block", "indent it under the entry that it belongs to")
		} else if t := read(e); r.failures == before {
			b.value = t
		}
		if b.value == nil {
			s.distrustLast(e)
		}
		s.blocks, s.byID[b.id] = append(s.blocks, b), b
	}
	return s
}

// distrustLast sets aside the last block if a stray field follows it. With its
// indentation lost, "cost: 50" or "kill: true" leaves a block that is valid, but weaker.
func (s *section[T]) distrustLast(stray entry) {
	if len(s.blocks) > 0 && findField(s.fields, stray.name) >= 0 {
		s.blocks[len(s.blocks)-1].value = nil
	}
}

// good returns the blocks that are not set aside.
func (s *section[T]) good() map[string]*T {
	good := map[string]*T{}
	for _, b := range s.blocks {
		if b.value != nil {
			good[b.id] = b.value
		}
	}
	return good
}

func (s *section[T]) ids() []string {
	ids := make([]string, len(s.blocks))
	for i, b := range s.blocks {
		ids[i] = b.id
	}
	return ids
}

func (r *reader) checkName(e entry) {
	if !isName(e.name) {
		r.fail(e.value, quote(e.name)+" cannot be a name", `use up to 64 letters, digits, "_", "-" and "."`)
	}
}
