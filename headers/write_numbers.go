package headers

import (
	"net/http"
	"strconv"
	"strings"
)

func (w *Writer) writeXRateLimit(h http.Header, a *Allowance) {
	b, _ := w.numbers.Get().(*numberBlock)
	if b == nil {
		b = new(numberBlock)
	}
	if len(b.values)-b.used < 4 {
		b.values, b.used = make([]string, blockValues), 0
	}
	v := (*[4]string)(b.values[b.used:])
	b.used += 3
	v[0], v[1], v[2] = b.format(&b.limit, a.Capacity), b.format(&b.remaining, max(a.Remaining, 0)), b.format(&b.reset, epochUp(a.ResetAt))
	h[keyLimit], h[keyRemaining], h[keyReset] = v[0:1:1], v[1:2:2], v[2:3:3]
	if a.namesWait() {
		b.used++
		v[3] = b.format(&b.wait, secondsUp(a.RetryAfter))
		h["Retry-After"] = v[3:]
	}
	w.numbers.Put(b)
}

// A numberBlock cuts header values from larger allocations, and formats a field
// only when its number has changed. What it hands out is never written again.
type numberBlock struct {
	values []string
	used   int // of values
	text   strings.Builder

	limit, remaining, reset, wait formatted
}

type formatted struct {
	n    int64
	text string
}

const (
	blockValues = 127 // with the allocator's own word, 2 KiB
	blockText   = 1024
	maxDigits   = len("-9223372036854775808")
)

func (b *numberBlock) format(last *formatted, n int64) string {
	if last.n != n || last.text == "" {
		b.reformat(last, n)
	}
	return last.text
}

func (b *numberBlock) reformat(last *formatted, n int64) {
	if b.text.Cap()-b.text.Len() < maxDigits {
		b.text.Reset()
		b.text.Grow(blockText)
	}
	start := b.text.Len()
	b.text.Write(strconv.AppendInt(make([]byte, 0, maxDigits), n, 10))
	last.n, last.text = n, b.text.String()[start:]
}
