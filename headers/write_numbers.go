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
	h[keyLimit] = b.value(&b.limit, a.Capacity)
	h[keyRemaining] = b.value(&b.remaining, max(a.Remaining, 0))
	h[keyReset] = b.value(&b.reset, epochUp(a.ResetAt))
	if a.namesWait() {
		h["Retry-After"] = b.value(&b.wait, secondsUp(a.RetryAfter))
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
	blockValues = 31 // with the allocator's own word, 512 bytes
	blockText   = 256
	maxDigits   = len("-9223372036854775808")
)

func (b *numberBlock) value(last *formatted, n int64) []string {
	if last.n != n || last.text == "" {
		if b.text.Cap()-b.text.Len() < maxDigits {
			b.text.Reset()
			b.text.Grow(blockText)
		}
		start := b.text.Len()
		b.text.Write(strconv.AppendInt(make([]byte, 0, maxDigits), n, 10))
		*last = formatted{n, b.text.String()[start:]}
	}
	if b.used == len(b.values) {
		b.values, b.used = make([]string, blockValues), 0
	}
	i := b.used
	b.used++
	b.values[i] = last.text
	return b.values[i : i+1 : i+1]
}
