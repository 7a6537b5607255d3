package weir_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// filesEndingIn returns the text of the repository's files with this suffix, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == ".git" && entry.IsDir(), entry.Name() == "node_modules":
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			text, err := os.ReadFile(name)
			files[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files: %v", len(files), suffix, err)
	}
	return files
}

// flatten leaves out indentation, alignment and empty lines.
func flatten(code string) string {
	var flat strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			flat.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return flat.String()
}

// A line "// ..." in a block stands for lines that are left out.
func TestGoBlocksInTheDocsAreExcerptsOfCompiledCode(t *testing.T) {
	var sources []string
	for _, text := range filesEndingIn(t, ".go") {
		sources = append(sources, flatten(text))
	}
	for name, text := range filesEndingIn(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			parts := strings.Split(flatten(block[1]), "\n// ...")
			if !slices.ContainsFunc(sources, func(source string) (found bool) {
				for _, part := range parts {
					if _, source, found = strings.Cut(source, part); !found {
						break
					}
				}
				return found
			}) {
				t.Errorf("%s: no Go file holds this block:\n%s", name, block[1])
			}
		}
	}
}

func TestLinksAndTestsThatTheDocsNameExist(t *testing.T) {
	var tests strings.Builder
	for _, text := range filesEndingIn(t, "_test.go") {
		tests.WriteString(text)
	}
	for name, text := range filesEndingIn(t, ".md") {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`]*`").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#[^)]*)?\)`).FindAllStringSubmatch(prose, -1) {
			if _, err := os.Stat(path.Join(path.Dir(name), link[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, test := range regexp.MustCompile("`(Test[A-Z]\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+test[1]+"(") {
				t.Errorf("%s: there is no %s", name, test[1])
			}
		}
	}
}

func TestTableOfErrorCodesHasEachCodeAndNoOther(t *testing.T) {
	var sent, listed []string
	for name, text := range filesEndingIn(t, ".go") {
		if regexp.MustCompile(`^(middleware/[^/]*|policy/[^/]*|internal/(admit|refusal|recorder|fingerprint)/.*)$`).MatchString(name) && !strings.HasSuffix(name, "_test.go") {
			for _, m := range regexp.MustCompile(`(?:\bCode: +|\.Code(?:, [\w.]+)* = |const code\w+ = |\.refusal\(w, [\w.]+, )"(\w+)"`).FindAllStringSubmatch(text, -1) {
				sent = append(sent, m[1])
			}
		}
	}
	for _, row := range regexp.MustCompile(`(?m)^\| \d[^|]*\|([^|]*)`).FindAllStringSubmatch(filesEndingIn(t, "errors.md")["docs/errors.md"], -1) {
		listed = append(listed, regexp.MustCompile(`\w+`).FindAllString(row[1], -1)...)
	}
	slices.Sort(sent)
	slices.Sort(listed)
	if sent = slices.Compact(sent); len(sent) == 0 || !slices.Equal(sent, listed) {
		t.Errorf("the wrappers send\n%v\nand docs/errors.md lists\n%v", sent, listed)
	}
}
