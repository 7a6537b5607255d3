// Command chart draws the README's chart from the benchmarks' output.
//
//	for b in limits wrapper idempotency postgres client; do go run ./$b; done | go run ./chart > ../docs/speed.svg
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A bar stands for the benchmark rows whose titles match it.
type bar struct {
	label, titles string
	ratios        []float64 // to the best peer, in each row
}

func main() {
	bars := []*bar{
		{label: "Decision in memory", titles: `^In memory, `},
		{label: "Rate-limit wrapper", titles: `^The bare wrapper`},
		{label: "The same, two limits and metrics", titles: `^The deployed wrapper`},
		{label: "Redis 1 ms away, one caller", titles: `^Redis 1 ms away, .*callers: 1,`},
		{label: "Redis 1 ms away, 256 callers", titles: `^Redis 1 ms away, allowed, .*callers: 256`},
		{label: "Redis, 64 callers, 10,000 keys", titles: `^Redis on loopback, .*keys: 10000, callers: 64`},
		{label: "Redis, 64 callers, one key", titles: `^Redis on loopback, allowed, keys: 1, callers: 64`},
		{label: "The same, with LocalFirst", titles: `^Local-first, allowed`},
		{label: "PostgreSQL, one key", titles: `^A limit on one key`},
		{label: "PostgreSQL, 10,000 keys", titles: `^A limit on 10,000 keys`},
		{label: "Idempotency in memory", titles: `^A (first call|replay)$`},
		{label: "Idempotency on Redis", titles: `first idempotent calls`},
		{label: "Idempotency on PostgreSQL", titles: `^A first call that inserts`},
		{label: "Client, a whole GET", titles: `^A whole GET on loopback, one caller`},
	}
	rows, err := readRows(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	for _, b := range bars {
		for title, ratio := range rows {
			if regexp.MustCompile(b.titles).MatchString(title) {
				b.ratios = append(b.ratios, ratio)
			}
		}
		if len(b.ratios) == 0 {
			log.Fatalf("the input has no row for %q; pipe in the output of limits, wrapper, idempotency, postgres and client", b.label)
		}
	}
	draw(bars)
}

// readRows returns Weir's speed over the best peer, by the title of each row that compare.Print wrote.
func readRows(r io.Reader) (map[string]float64, error) {
	rows, title := map[string]float64{}, ""
	peer, lines := regexp.MustCompile(`Weir is ([\d.]+)x as fast$`), bufio.NewScanner(r)
	for lines.Scan() {
		if !strings.HasPrefix(lines.Text(), " ") {
			title = lines.Text()
		} else if m := peer.FindStringSubmatch(lines.Text()); m != nil {
			ratio, err := strconv.ParseFloat(m[1], 64)
			if err != nil {
				return nil, err
			}
			if best, ok := rows[title]; !ok || ratio < best {
				rows[title] = ratio
			}
		}
	}
	return rows, lines.Err()
}

const (
	width, top, rowHeight = 760, 58, 28
	parity, decade        = 290.0, 130.0 // where 1× is, and the pixels for each 10×
)

func position(ratio float64) float64 { return parity + decade*math.Log10(ratio) }

func times(ratio float64) string {
	if ratio < 1 {
		return fmt.Sprintf("%.2f×", ratio)
	} else if ratio < 10 {
		return fmt.Sprintf("%.1f×", ratio)
	}
	return fmt.Sprintf("%.0f×", ratio)
}

func draw(bars []*bar) {
	bottom := top + rowHeight*len(bars)
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", width, bottom+30)
	fmt.Println(`<rect width="100%" height="100%" fill="white"/>`)
	fmt.Println(`<text x="12" y="22" font-size="15" font-weight="bold">Weir's speed against the best Go peer, or hand-written calls, in each row</text>`)
	fmt.Println(`<text x="12" y="41" fill="#555">Bars end at the worst case measured, on a log scale. Right of 1× is faster.</text>`)
	for _, ratio := range []float64{1, 10, 100, 1000} {
		x := position(ratio)
		fmt.Printf(`<path d="M%.0f %dV%d" stroke="#ccc"/><text x="%.0f" y="%d" text-anchor="middle" fill="#555">%.0f×</text>`+"\n", x, top-4, bottom, x, bottom+18, ratio)
	}
	for i, b := range bars {
		y, worst, best := top+rowHeight*i, slices.Min(b.ratios), slices.Max(b.ratios)
		end, colour, text := position(worst), "#2b7bba", times(worst)
		if worst < 1 {
			colour = "#d1603d"
		}
		if times(best) != text {
			text += " to " + times(best)
		}
		fmt.Printf(`<text x="12" y="%d">%s</text>`, y+15, b.label)
		fmt.Printf(`<rect x="%.1f" y="%d" width="%.1f" height="20" fill="%s"/>`, min(end, parity), y, math.Abs(end-parity), colour)
		fmt.Printf(`<text x="%.1f" y="%d">%s</text>`+"\n", max(end, parity)+6, y+15, text)
	}
	fmt.Println("</svg>")
}
