package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxProblems bounds the problems that one Error lists.
const maxProblems = 100

// An Error lists what is wrong with a policy file. Its text has a line for each
// problem, in the form "FILE:LINE:COLUMN: PATH: MESSAGE; MEND".
type Error struct {
	// File is the path that Load was given.
	File string
	// Problems are in the order of the file. It holds at most 100.
	Problems []Problem
	// Omitted counts the problems past those.
	Omitted int

	cause error
	_     [0]func()
}

// A Problem is one fault in a policy file.
type Problem struct {
	// Line and Column count from 1. They are zero for a fault of the whole file.
	Line, Column int
	// Path is the place in the file's structure, such as rules["POST /login"].limits[0].
	// It is empty for a fault of the whole file or of its syntax.
	Path string
	// Message says what is wrong, and Mend what to do about it.
	Message, Mend string

	_ [0]func()
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		place := e.File
		if p.Line > 0 {
			place += fmt.Sprintf(":%d:%d", p.Line, p.Column)
		}
		if p.Path != "" {
			place += ": " + p.Path
		}
		lines[i] = place + ": " + p.Message + "; " + p.Mend
	}
	if e.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("%s: and %d more problems", e.File, e.Omitted))
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns the reason that the file could not be read, such as
// fs.ErrNotExist, or nil if it could.
func (e *Error) Unwrap() error { return e.cause }

// credential finds the text around what may be a password: all of a URL after its
// scheme, all before an "@" that is no part of a path, and all after "password=".
var credential = regexp.MustCompile(`(?is)^(?:([^@]*?://|.*?(?:password|pwd)\s*=).*|(?:.*:.*|[^/]*)(@[^@]*))$`)

// hide leaves out of a user's text what may be a password.
func hide(text string) string { return credential.ReplaceAllString(text, "$1…$2") }

// quote makes a user's text fit for a message or a log.
func quote(text string) string {
	const most = 120
	if text = hide(text); len(text) > most {
		return strconv.Quote(strings.ToValidUTF8(text[:most], "") + "…")
	}
	return strconv.Quote(text)
}

// suggest returns the mend for a word that is none of known.
func suggest(word string, known []string) string {
	if near := nearest(word, known, max(1, min(3, (len(word)+1)/3))); near != "" {
		return "did you mean " + quote(near) + "?"
	}
	const most = 12
	if len(known) > most {
		return "use one of " + strings.Join(known[:most], ", ") + ", …"
	}
	return "use one of " + strings.Join(known, ", ")
}

// nearest returns the first of known that is closest to word, or "" if each is
// more than within edits away. To cut off either end of a word, or add to its
// end, is one edit.
func nearest(word string, known []string, within int) (near string) {
	word = fold(word)
	for _, k := range known {
		folded, edits := fold(k), within+1
		if len(word) <= len(folded)+within && len(folded) <= len(word)+within {
			edits = distance(word, folded)
		}
		if min(len(word), len(folded)) >= 3 && (strings.HasPrefix(word, folded) || strings.HasSuffix(folded, word) || strings.HasPrefix(folded, word)) {
			edits = min(edits, 1)
		}
		if edits <= within {
			near, within = k, edits-1
		}
	}
	return near
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b string) int {
	before, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := range len(a) {
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(last[j], last[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], before[j-1]+1)
			}
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}
