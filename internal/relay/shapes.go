package relay

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// A method set is fixed at compile time, so each combination of Flush, Hijack,
// CloseNotify, Push and ReadFrom needs a type. Each adds its last letter to an
// earlier one.
type (
	withF     struct{ plain }
	withH     struct{ plain }
	withFH    struct{ withF }
	withC     struct{ plain }
	withFC    struct{ withF }
	withHC    struct{ withH }
	withFHC   struct{ withFH }
	withP     struct{ plain }
	withFP    struct{ withF }
	withHP    struct{ withH }
	withFHP   struct{ withFH }
	withCP    struct{ withC }
	withFCP   struct{ withFC }
	withHCP   struct{ withHC }
	withFHCP  struct{ withFHC }
	withR     struct{ plain }
	withFR    struct{ withF }
	withHR    struct{ withH }
	withFHR   struct{ withFH }
	withCR    struct{ withC }
	withFCR   struct{ withFC }
	withHCR   struct{ withHC }
	withFHCR  struct{ withFHC }
	withPR    struct{ withP }
	withFPR   struct{ withFP }
	withHPR   struct{ withHP }
	withFHPR  struct{ withFHP }
	withCPR   struct{ withCP }
	withFCPR  struct{ withFCP }
	withHCPR  struct{ withHCP }
	withFHCPR struct{ withFHCP }
)

func (w withF) Flush()                                        { _ = w.FlushError() }
func (w withH) Hijack() (net.Conn, *bufio.ReadWriter, error)  { return w.i.Hijack() }
func (w withFH) Hijack() (net.Conn, *bufio.ReadWriter, error) { return w.i.Hijack() }
func (w withC) CloseNotify() <-chan bool                      { return w.closeNotify() }
func (w withFC) CloseNotify() <-chan bool                     { return w.closeNotify() }
func (w withHC) CloseNotify() <-chan bool                     { return w.closeNotify() }
func (w withFHC) CloseNotify() <-chan bool                    { return w.closeNotify() }
func (w withP) Push(url string, o *http.PushOptions) error    { return w.push(url, o) }
func (w withFP) Push(url string, o *http.PushOptions) error   { return w.push(url, o) }
func (w withHP) Push(url string, o *http.PushOptions) error   { return w.push(url, o) }
func (w withFHP) Push(url string, o *http.PushOptions) error  { return w.push(url, o) }
func (w withCP) Push(url string, o *http.PushOptions) error   { return w.push(url, o) }
func (w withFCP) Push(url string, o *http.PushOptions) error  { return w.push(url, o) }
func (w withHCP) Push(url string, o *http.PushOptions) error  { return w.push(url, o) }
func (w withFHCP) Push(url string, o *http.PushOptions) error { return w.push(url, o) }
func (w withR) ReadFrom(r io.Reader) (int64, error)           { return io.Copy(w.i, r) }
func (w withFR) ReadFrom(r io.Reader) (int64, error)          { return io.Copy(w.i, r) }
func (w withHR) ReadFrom(r io.Reader) (int64, error)          { return io.Copy(w.i, r) }
func (w withFHR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withCR) ReadFrom(r io.Reader) (int64, error)          { return io.Copy(w.i, r) }
func (w withFCR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withHCR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withFHCR) ReadFrom(r io.Reader) (int64, error)        { return io.Copy(w.i, r) }
func (w withPR) ReadFrom(r io.Reader) (int64, error)          { return io.Copy(w.i, r) }
func (w withFPR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withHPR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withFHPR) ReadFrom(r io.Reader) (int64, error)        { return io.Copy(w.i, r) }
func (w withCPR) ReadFrom(r io.Reader) (int64, error)         { return io.Copy(w.i, r) }
func (w withFCPR) ReadFrom(r io.Reader) (int64, error)        { return io.Copy(w.i, r) }
func (w withHCPR) ReadFrom(r io.Reader) (int64, error)        { return io.Copy(w.i, r) }
func (w withFHCPR) ReadFrom(r io.Reader) (int64, error)       { return io.Copy(w.i, r) }

// shapes is indexed by those five as bits, with Flush the lowest.
var shapes = [32]func(plain) http.ResponseWriter{
	func(w plain) http.ResponseWriter { return w },
	func(w plain) http.ResponseWriter { return withF{w} },
	func(w plain) http.ResponseWriter { return withH{w} },
	func(w plain) http.ResponseWriter { return withFH{withF{w}} },
	func(w plain) http.ResponseWriter { return withC{w} },
	func(w plain) http.ResponseWriter { return withFC{withF{w}} },
	func(w plain) http.ResponseWriter { return withHC{withH{w}} },
	func(w plain) http.ResponseWriter { return withFHC{withFH{withF{w}}} },
	func(w plain) http.ResponseWriter { return withP{w} },
	func(w plain) http.ResponseWriter { return withFP{withF{w}} },
	func(w plain) http.ResponseWriter { return withHP{withH{w}} },
	func(w plain) http.ResponseWriter { return withFHP{withFH{withF{w}}} },
	func(w plain) http.ResponseWriter { return withCP{withC{w}} },
	func(w plain) http.ResponseWriter { return withFCP{withFC{withF{w}}} },
	func(w plain) http.ResponseWriter { return withHCP{withHC{withH{w}}} },
	func(w plain) http.ResponseWriter { return withFHCP{withFHC{withFH{withF{w}}}} },
	func(w plain) http.ResponseWriter { return withR{w} },
	func(w plain) http.ResponseWriter { return withFR{withF{w}} },
	func(w plain) http.ResponseWriter { return withHR{withH{w}} },
	func(w plain) http.ResponseWriter { return withFHR{withFH{withF{w}}} },
	func(w plain) http.ResponseWriter { return withCR{withC{w}} },
	func(w plain) http.ResponseWriter { return withFCR{withFC{withF{w}}} },
	func(w plain) http.ResponseWriter { return withHCR{withHC{withH{w}}} },
	func(w plain) http.ResponseWriter { return withFHCR{withFHC{withFH{withF{w}}}} },
	func(w plain) http.ResponseWriter { return withPR{withP{w}} },
	func(w plain) http.ResponseWriter { return withFPR{withFP{withF{w}}} },
	func(w plain) http.ResponseWriter { return withHPR{withHP{withH{w}}} },
	func(w plain) http.ResponseWriter { return withFHPR{withFHP{withFH{withF{w}}}} },
	func(w plain) http.ResponseWriter { return withCPR{withCP{withC{w}}} },
	func(w plain) http.ResponseWriter { return withFCPR{withFCP{withFC{withF{w}}}} },
	func(w plain) http.ResponseWriter { return withHCPR{withHCP{withHC{withH{w}}}} },
	func(w plain) http.ResponseWriter { return withFHCPR{withFHCP{withFHC{withFH{withF{w}}}}} },
}
