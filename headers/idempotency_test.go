package headers_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/headers"
)

func TestParseIdempotencyKey(t *testing.T) {
	longest := strings.Repeat("k", 255)
	for want, inputs := range map[string][][]string{
		"":      {nil},
		"k":     {{"k"}, {`"k"`}, {" \tk "}, {"k", `"k"`}, {"k, k"}, {`"k","k"`}, {`k, "k"`}, {`"k";v=1`}},
		"a b":   {{"a b"}, {`"a b"`}},
		"a,b":   {{"a,b"}, {`"a,b"`}},
		"a, b":  {{`"a, b"`}},
		`a"b\c`: {{`a"b\c`}, {`"a\"b\\c"`}},
		longest: {{longest}, {`"` + longest + `"`}},
	} {
		for _, lines := range inputs {
			if got, err := headers.ParseIdempotencyKey(lines); got != want || err != nil {
				t.Errorf("%q gave %q, %v; want %q", lines, got, err, want)
			}
		}
	}
	for cause, inputs := range map[string][][]string{
		"empty":     {{""}, {" "}, {`""`}, {"k", ""}, {`"k",`}},
		"255":       {{longest + "k"}, {`"` + longest + `k"`}, {`"` + strings.Repeat(longest, 9) + `"`}},
		"ASCII":     {{"clé"}, {"a\tb"}, {"a\x7f"}, {`"é"`}, {"\ufeffk"}, {"“k”"}},
		"quote":     {{`"`}, {`"k`}, {`"k"x`}, {`"k\"`}, {`"k\`}, {`"a\n"`}},
		"different": {{"a", "b"}, {"a, b"}, {`"a","b"`}, {"a", "A"}},
	} {
		for _, lines := range inputs {
			if got, err := headers.ParseIdempotencyKey(lines); got != "" || err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gave %q, %v; want an error that says %q", lines, got, err, cause)
			}
		}
	}
}

func FuzzParseIdempotencyKey(f *testing.F) {
	for _, seed := range []string{"k", `"a\"b"`, "a, a", `"a";b=%"c"`, `"a";b=@1`, `"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		key, err := headers.ParseIdempotencyKey([]string{line})
		if err != nil {
			return
		}
		if again, err := headers.ParseIdempotencyKey([]string{strconv.Quote(key)}); again != key || err != nil {
			t.Errorf("%q gave %q, but that in quotes gives %q, %v", line, key, again, err)
		}
	})
}

func ExampleParseIdempotencyKey() {
	fmt.Println(headers.ParseIdempotencyKey([]string{`"order-42"`}))
	// Output: order-42 <nil>
}
