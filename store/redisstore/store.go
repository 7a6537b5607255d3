package redisstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/fleet"
)

// Config configures a Store. The zero value is ready to use.
type Config struct {
	// Prefix starts every key and channel. It is up to 64 printable ASCII
	// characters with no space. Empty means "weir".
	Prefix string

	// LocalFirst lets this replica admit requests for a busy key from credit
	// that Redis has set aside for it, with no round trip. The limit still
	// holds across all replicas, but Remaining becomes an estimate. False
	// means that Redis makes every decision.
	LocalFirst bool

	// Proxied gives every script call one key, whatever the server is. False lets a
	// call have several once the server has shown that it is a single one, which is
	// right behind a sharding proxy too. Set it for a proxy that has one server
	// today and may be given more while this program runs.
	Proxied bool

	// Logger receives warnings about Redis's configuration and about
	// background work that failed. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// Store keeps limits, slots and records in Redis or Valkey. It is safe for
// concurrent use, and one Store can serve any number of limiters and runners.
type Store struct {
	client  redis.UniversalClient
	prefix  string // "<Prefix>:v1:"
	log     *slog.Logger
	replica string    // this Store's name among the replicas
	opened  time.Time // from which its monotonic clock counts

	shards    *shards
	survey    survey
	fleet     *fleet.Fleet
	limits    *limitState
	listener  *recordListener
	witnesses witnesses

	closed    atomic.Bool
	closeOnce sync.Once
	closeErr  error
}

const (
	maxPrefix = 64

	// closeTimeout bounds Close's wait for Redis to take back credit and debts.
	closeTimeout = 2 * time.Second
)

// New returns a Store over client. It does not contact Redis, so it succeeds
// while Redis is down.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("redisstore: the client is nil; pass one from redis.NewClient")
	}
	if cfg.Prefix == "" {
		cfg.Prefix = "weir"
	}
	if len(cfg.Prefix) > maxPrefix || strings.ContainsFunc(cfg.Prefix, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("redisstore: Config.Prefix is %q; use up to %d printable ASCII characters with no space", cfg.Prefix, maxPrefix)
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	s := &Store{client: client, prefix: cfg.Prefix + ":v1:", log: cfg.Logger, opened: time.Now()}
	s.replica = rand.Text()[:13] // 65 random bits
	s.shards, s.survey.taking = newShards(s), make(turn, 1)
	if cfg.Proxied || s.shards.nodeOf != nil {
		s.survey.verdict.Store(isSharded)
	}
	s.fleet = fleet.New(fleet.Config{Report: s.report, Repay: s.repay, Logger: s.log})
	s.limits, s.listener = newLimitState(s, cfg), newRecordListener(s)
	return s, nil
}

// Close returns this replica's credit and stops the Store's background work.
// It leaves the client open, so call it before the client's own Close. Calls
// made afterwards fail. It is safe to call more than once.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		s.closeErr = s.limits.close(ctx)
		if err := s.fleet.Close(ctx); err != nil {
			s.closeErr = errors.Join(s.closeErr, fmt.Errorf("redisstore: %w", err))
		}
		s.listener.close()
		s.closed.Store(true)
	})
	return s.closeErr
}

// key returns the Redis key of one kind of state. The parts enter only as a
// digest, each behind its length, so no text can collide with another's,
// choose a cluster slot or be read back. The digest is the hash tag, so all
// kinds of state for the same parts live on one shard.
func (s *Store) key(kind string, parts ...string) string {
	text := make([]byte, 0, 256)
	for _, p := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(p))), p...)
	}
	sum := sha256.Sum256(text)
	var digest [24]byte
	base64.RawURLEncoding.Encode(digest[:], sum[:18])
	return s.prefix + kind + ":{" + string(digest[:]) + "}"
}
