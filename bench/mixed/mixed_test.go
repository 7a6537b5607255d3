//go:build unix

package main

import (
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/relay"
	"github.com/weir/weir/internal/rig/redistest"
)

func TestMain(m *testing.M) {
	relay.Serve()
	os.Exit(m.Run())
}

func TestAHealthyRedisIsNoOutageUnderLoad(t *testing.T) {
	redistest.Start(t).Stop() // skips the test if Redis is not installed
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			if err := s.play(5*time.Second, t.Output()); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestTheChecksFailWithoutRedisOrWithoutTheWrapper(t *testing.T) {
	redistest.Start(t).Stop()
	for name, run := range map[string]func(*fleet){
		"a limit with no Redis": func(f *fleet) { f.redis.Stop(); f.route(respond(0), f.limit("api", 1)).post(0, "a", "", "") },
		"a cap with no Redis":   func(f *fleet) { f.redis.Stop(); f.route(respond(0), f.cap("api", 1)).post(0, "a", "", "") },
		"a retry with no wrapper": func(f *fleet) {
			r := f.route(http.HandlerFunc(f.counted("pay", respond(0)).ServeHTTP))
			atOnce(2, func(i int) { r.post(i, "a", "k", "") })
		},
	} {
		if err := (scenario{run: func(f *fleet) { run(f); f.checkHooks() }}).play(0, io.Discard); err == nil {
			t.Errorf("%s passed", name)
		}
	}
}
