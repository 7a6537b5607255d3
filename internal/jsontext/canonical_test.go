package jsontext_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weir/weir/internal/jsontext"
)

// A model makes the canonical form with encoding/json, plainly and at any cost.
type model struct {
	*json.Decoder
	lossy bool
}

func (m *model) next() json.Token {
	token, _ := m.Token()
	text, _ := token.(string)
	m.lossy = m.lossy || strings.ContainsRune(text, utf8.RuneError)
	return token
}

func sized(prefix, text string) string {
	return string(binary.AppendUvarint([]byte(prefix), uint64(len(text)))) + text
}

func (m *model) value() string {
	switch token := m.next().(type) {
	case string:
		return sized(`"`, token)
	case json.Number:
		return sized("#", string(token))
	case bool:
		return strconv.FormatBool(token)
	case json.Delim:
		var parts [][2]string
		for m.More() {
			var folded, text string
			if token == '{' {
				name, _ := m.next().(string)
				folded, text = strings.ToLower(strings.ToUpper(name)), sized("", name)
			}
			parts = append(parts, [2]string{folded, text + m.value()})
		}
		m.next()
		slices.SortStableFunc(parts, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
		var all bytes.Buffer
		for _, part := range parts {
			all.WriteString(part[1])
		}
		if sum := sha256.Sum256(all.Bytes()); token == '{' {
			return "{" + string(sum[:])
		}
		return "[" + all.String() + "]"
	}
	return "null"
}

func checkAgainstTheDecoder(t *testing.T, body string) {
	want := "b" + body
	if json.Valid([]byte(body)) {
		m := model{Decoder: json.NewDecoder(strings.NewReader(body))}
		m.UseNumber()
		if canonical := "j" + m.value(); !m.lossy {
			want = canonical
		}
		var members map[string]json.RawMessage
		_ = json.Unmarshal([]byte(body), &members) // none, unless it is an object
		if got, ambiguous := jsontext.Field(bytes.TrimSpace([]byte(body)), "k"); !ambiguous && !bytes.Equal(got, members["k"]) {
			t.Errorf("the field k of %q is %q, want %q", body, got, members["k"])
		}
	}
	var got strings.Builder
	if jsontext.WriteCanonical(&got, []byte(body)); got.String() != want {
		t.Fatalf("%q gives %q, want %q", body, got.String(), want)
	}
}

func drawJSON(random *rand.Rand, depth int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	space := func() string { return pick("", "", " ", "\r\n\t") }
	text := func() string {
		parts := make([]string, random.IntN(3))
		for i := range parts {
			parts[i] = pick("k", "K", `\u006b`, "\u212a", "é", `\u00C9`, "ſ", "s", "😀", `\ud83d\ude00`, `\"`, `\\`, `\/`, `\b\f\n\r\t`,
				`\u0000`, "{", "}", "]", ":", ",", " ", strings.Repeat("long€", 30))
		}
		return `"` + strings.Join(parts, "") + `"`
	}
	kind := random.IntN(2 + min(depth, 1)*3)
	items := make([]string, random.IntN(5)*min(kind/2, 1))
	for i := range items {
		if items[i] = drawJSON(random, depth-1); kind > 2 {
			items[i] = space() + text() + space() + ":" + items[i]
		}
	}
	inner := strings.Join(items, ",") + space()
	return space() + []string{pick("0", "-1.5e+3", "10", "true", "false", "null"), text(), "[" + inner + "]", "{" + inner + "}"}[min(kind, 3)] + space()
}

func TestReadingInPlaceAgreesWithTheDecoder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		checkAgainstTheDecoder(t, drawJSON(random, 3))
	}
}

func FuzzReadingInPlace(f *testing.F) {
	for _, seed := range []string{
		``, `7`, `{"k":1,"K":[{},"\ud83d\ude00"],"a":{"b":null}}`, `{"k":`, "\"\xff\"", "\"\uFFFD\"", `"\ufffd"`,
		`"\ud800"`, `"\ud800\u0041"`, `"\ude00\ud83d"`, `{"\ud800\"":1,"k":-0}`, `"\ud800\ud83d\ude00"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) { checkAgainstTheDecoder(t, body) })
}
