package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"go.yaml.in/yaml/v4/plugin/tabindent"
)

// The bounds of a file. Depth is counted with its aliases written out, and values in those alone.
const (
	maxFileBytes = 1 << 20
	maxDepth     = 32
	maxValues    = 100_000
)

// A source is the outcome of one read of the file.
type source struct {
	data    []byte
	info    fs.FileInfo
	err     error
	inPlace bool // Watch saw it written, and not renamed into place
}

// readSource opens path anew, and so follows a rename or a changed symlink.
func readSource(path string) source {
	// Opening a pipe would block, and it cannot be read twice.
	info, err := os.Stat(path)
	if err != nil {
		return source{err: err}
	} else if !info.Mode().IsRegular() {
		return source{err: errors.New("it is not a regular file")}
	}
	f, err := os.Open(path)
	if err != nil {
		return source{err: err}
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	return source{data: data, info: info, err: err}
}

func (s source) equal(other source) bool {
	if s.err != nil || other.err != nil {
		return s.err != nil && other.err != nil && s.err.Error() == other.err.Error()
	}
	return bytes.Equal(s.data, other.data) && os.SameFile(s.info, other.info)
}

// traps are slips that YAML reads as something else, so that its errors would mislead.
var traps = []struct {
	shape         *regexp.Regexp // its group is the place
	message, mend string
}{
	{regexp.MustCompile(`(?m)(?:^|\r)[ \t]*(?:-|[^"'#\r\n]*:)?([^\P{Zs} ])[ \t\p{Zs}]*[^\s\p{Zs}]`), "this is a no-break space, or another that YAML takes for text", "indent and separate with plain spaces"},
	{regexp.MustCompile(`^\x{feff}?(?:\s|#.*\n)*(//|/\*|<!--|-- |;)`), "this is not how a comment is written", "start the comment with #, or remove it"},
}

// trapped looks for a trap in a file that has problems, or could hide one. It then
// reports that in place of them.
func (r *reader) trapped(data []byte) bool {
	if len(data) > maxFileBytes || r.failures == 0 && !r.nested {
		return false
	}
	for _, trap := range traps {
		if at := trap.shape.FindSubmatchIndex(data); at != nil {
			r.problems, r.failures = nil, 0
			return !r.fail(value{place: placeOf(data, at[2])}, trap.message, trap.mend)
		}
	}
	return false
}

func placeOf(data []byte, offset int) *yaml.Node {
	before := data[:min(offset, len(data))]
	return &yaml.Node{Line: bytes.Count(before, []byte("\n")) + 1, Column: len(before) - bytes.LastIndexByte(before, '\n')}
}

// root returns the file's one document, or reports why it has none.
func (r *reader) root(src source) (root value, ok bool) {
	if err := src.err; err != nil {
		if e, ok := errors.AsType[*fs.PathError](err); ok {
			err = e.Err // the report has the path already
		}
		return root, r.fail(root, "the file cannot be read: "+err.Error(), "check its path and permissions")
	}
	if len(src.data) > maxFileBytes {
		return root, r.fail(root, "the file is larger than 1 MiB", "shorten it; it may have 1,000 rules, which can share their limits through a plan")
	}
	var docs []yaml.Node
	if err := yaml.Load(src.data, &docs, yaml.WithAllDocuments(),
		yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth)), tabindent.New())); err != nil {
		return root, r.failSyntax(err, src.data)
	}
	for _, doc := range docs {
		if len(doc.Content) == 0 || isNull(doc.Content[0]) {
			continue
		}
		v := value{node: doc.Content[0], place: doc.Content[0]}
		if root.node != nil {
			return root, r.fail(v, "a second document starts here", `remove the "---" above it, and join the two`)
		}
		root = v
	}
	if root.node == nil {
		return root, r.fail(root, "the file is empty", `write "version: 1", and plans, rules or targets`)
	}
	left := budget{values: maxValues, bytes: 4 * maxFileBytes}
	return root, r.measure(root.node, root.node, 1, &left)
}

func (r *reader) failSyntax(err error, data []byte) bool {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return r.fail(value{}, err.Error(), "write the file as YAML or JSON")
	}
	at, message := &yaml.Node{Line: e.Mark.Line, Column: e.Mark.Column}, hide(e.Message)
	if line := e.ContextMark.Line; line > 0 && line != at.Line {
		message += fmt.Sprintf(" (%s from line %d)", e.ContextMsg, line)
	}
	mend := syntaxMend(data, e)
	if e.Stage == yaml.ReaderStage { // it gives only an offset
		at, mend = placeOf(data, e.Mark.Index), "save the file as UTF-8 text"
	}
	return r.fail(value{place: at}, "this cannot be read as YAML or JSON: "+strings.ToValidUTF8(message[:min(len(message), 200)], ""), mend)
}

// syntaxMend looks near e for what comes along when a file is pasted, since the YAML
// library's own words do not point to it.
func syntaxMend(data []byte, e *yaml.LoadError) string {
	n := 0
	for line := range strings.Lines(string(data)) {
		if n++; n != e.ContextMark.Line && n != e.Mark.Line && n != e.Mark.Line-1 {
			continue
		}
		switch line = strings.Trim(line, " \t\ufeff"); {
		case strings.HasPrefix(line, "```"):
			return "remove the lines of backticks around the file"
		case strings.HasPrefix(line, "//") || strings.HasPrefix(line, "/*") || strings.Contains(line, " // ") || strings.Contains(line, " /* "):
			return fmt.Sprintf("start the comment on line %d with #, or remove it", n)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("replace the no-break space on line %d with a plain one", n)
		}
	}
	return "check the indentation, colons, quotes and brackets here"
}

// A budget is what the rest of a file may still hold.
type budget struct{ values, bytes int }

// measure walks n as if its aliases were written out, which the YAML library
// leaves to those who ask it for nodes. The outermost alias takes the blame.
func (r *reader) measure(n, blame *yaml.Node, depth int, left *budget) bool {
	if blame.Kind != yaml.AliasNode {
		blame = n
	}
	if n = follow(n); blame.Kind == yaml.AliasNode {
		left.values--
		left.bytes -= len(n.Value)
	}
	switch at := (value{place: blame}); {
	case depth > maxDepth:
		return r.fail(at, fmt.Sprintf("the file is nested more than %d deep", maxDepth), "flatten it, and let no alias stand inside its own anchor")
	case left.values < 0 || left.bytes < 0:
		return r.fail(at, "written out, the aliases hold more than 100,000 values or 4 MiB", "use fewer aliases; rules can share their limits through a plan")
	}
	for _, child := range n.Content {
		if !r.measure(child, blame, depth+1, left) {
			return false
		}
	}
	return true
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
