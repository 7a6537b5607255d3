// Command client sends payments to example/server through retryclient, and prints
// each attempt, wait and replay.
//
//	go run ./example/server -limit 3/5s
//	go run ./example/client
//
// It loses some responses on purpose, as a network would. The retry carries the
// same Idempotency-Key, so the server replays its answer and charges once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/weir/weir/retryclient"
)

type options struct {
	server    string
	payments  int
	loseEvery int
	pace      bool
}

func main() {
	var o options
	flag.StringVar(&o.server, "server", "http://127.0.0.1:8080", "the example server's `URL`")
	flag.IntVar(&o.payments, "n", 20, "payments to send")
	flag.IntVar(&o.loseEvery, "lose-every", 4, "lose the first response to every `n`th payment; 0 loses none")
	flag.BoolVar(&o.pace, "pace", false, "wait for quota instead of being refused")
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), o, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	server := strings.TrimRight(strings.TrimSpace(o.server), "/")
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	network := new(lossy)
	client, err := retryclient.New(retryclient.Config{
		Transport:         network,
		MaxAttempts:       6,
		AddIdempotencyKey: true,
		Pace:              o.pace,
		Hooks:             []retryclient.Hook{narrate(out)},
	})
	if err != nil {
		return err
	}
	for n := 1; n <= o.payments; n++ {
		fmt.Fprintf(out, "payment %d\n", n)
		network.loseNext = o.loseEvery > 0 && n%o.loseEvery == 0
		receipt, err := pay(ctx, client, server, 100*n)
		if e, ok := errors.AsType[*retryclient.Error](err); ok && e.MaybeProcessed {
			return fmt.Errorf("payment %d may have been made; send it again with the key %s to find out: %w", n, e.IdempotencyKey, err)
		} else if err != nil {
			return fmt.Errorf("payment %d failed (is \"go run ./example/server\" running at %s?): %w", n, server, err)
		}
		fmt.Fprintf(out, "  paid: %s", receipt)
	}
	return nil
}

func pay(ctx context.Context, client *http.Client, server string, amount int) ([]byte, error) {
	body := fmt.Sprintf(`{"amount": %d, "currency": "usd"}`, amount)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server+"/v1/payments", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	receipt, err := io.ReadAll(io.LimitReader(resp.Body, 1<<16))
	if err == nil && resp.StatusCode != http.StatusCreated {
		err = fmt.Errorf("the server answered %s: %q", resp.Status, receipt)
	}
	return receipt, err
}

func narrate(out io.Writer) retryclient.Hook {
	return func(_ context.Context, e retryclient.Event) {
		switch took := e.Duration.Round(time.Millisecond); {
		case e.Kind == retryclient.KindRetry:
			fmt.Fprintf(out, "  waiting %v\n", took)
		case e.Kind == retryclient.KindHold:
			fmt.Fprintf(out, "  held %v for quota\n", took)
		case e.Kind == retryclient.KindStop:
			fmt.Fprintf(out, "  giving up: %s\n", e.Reason)
		case e.Err != nil:
			fmt.Fprintf(out, "  attempt %d: %v\n", e.Attempt, e.Err)
		case e.Replayed:
			fmt.Fprintf(out, "  attempt %d: %d in %v, replayed, so not charged again\n", e.Attempt, e.Status, took)
		default:
			fmt.Fprintf(out, "  attempt %d: %d in %v\n", e.Attempt, e.Status, took)
		}
	}
}

// lossy stands in for a bad network. A real program leaves Config.Transport nil.
type lossy struct{ loseNext bool }

func (l *lossy) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil || !l.loseNext || resp.StatusCode != http.StatusCreated {
		return resp, err
	}
	l.loseNext = false
	resp.Body.Close()
	return nil, errors.New("the response was lost (on purpose)")
}
