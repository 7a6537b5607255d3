package memstore

import (
	"log/slog"
	"time"

	"github.com/weir/weir/internal/limittable"
)

// Config configures a Store. The zero value is ready to use.
type Config struct {
	// MaxKeys bounds the rate-limit keys held, and apart from those the keys
	// with requests in flight under a concurrency cap. Zero or less means 1,000,000.
	MaxKeys int

	// MaxRecordBytes bounds the memory of idempotency records. No record is
	// dropped before its TTL: a full store refuses new claims. One scope may
	// take three quarters of what the others leave. Zero or less means 256 MiB.
	MaxRecordBytes int64

	// Now is the store's clock. It must be safe for concurrent use, and must
	// not call the store. Nil means the system's clock.
	Now func() time.Time

	// Logger is told when the store is full. Nil means slog.Default().
	Logger *slog.Logger

	_ [0]func()
}

// Store keeps limits, slots and records in this process. It is safe for
// concurrent use, and one Store can serve any number of limiters and runners.
type Store struct {
	limits  *limittable.Table
	slots   *slotTable
	records *recordTable
}

// New returns an empty Store. It starts no goroutine and needs no Close.
func New(cfg Config) *Store {
	if cfg.MaxKeys <= 0 {
		cfg.MaxKeys = 1_000_000
	}
	if cfg.MaxRecordBytes <= 0 {
		cfg.MaxRecordBytes = 256 << 20
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	return &Store{
		limits: limittable.New(cfg.MaxKeys, cfg.Now, cfg.Logger),
		slots:  newSlotTable(cfg), records: newRecordTable(cfg),
	}
}
