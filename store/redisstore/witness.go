package redisstore

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/store"
)

//go:embed witness.lua
var witnessSource string

var witnessScript = newScript(witnessSource)

const (
	inspectEvery = time.Second // while claims are made
	checkUpEvery = time.Minute // while anything is

	// A marker outlives every record by so much that its end is never taken for a loss.
	markerMargin = 30 * 24 * time.Hour
	// transitMargin allows for the time that a call takes to reach Redis.
	transitMargin = 5 * time.Second
)

// A sighting is what is known of a server.
type sighting struct {
	evicts   string // its maxmemory-policy, if that drops keys
	volatile bool   // it is known to have no append-only file
	lostAt   time.Time
}

// risk says why c must not be claimed there, or returns nil.
func (s sighting) risk(c store.RecordClaim) error {
	const optIn = "or set idempotency.Config.RecordsMayBeLost"
	switch {
	case c.MayBeLost:
	case s.evicts != "":
		return fmt.Errorf("redisstore: Redis evicts keys (maxmemory-policy %s), so a retry could run twice; set maxmemory-policy noeviction, %s: %w",
			s.evicts, optIn, store.ErrRecordsAtRisk)
	case s.volatile && c.AtMostOnce:
		return fmt.Errorf("redisstore: AtMostOnce needs an append-only file, or a restart of Redis lets a retry run twice; set appendonly yes, %s: %w",
			optIn, store.ErrRecordsAtRisk)
	}
	return nil
}

// A witness follows one marker of witness.lua. It is known by that key and not by
// a server's address, so that it sees what a failover has lost.
type witness struct {
	store *Store
	key   string

	mu        sync.Mutex
	seen      sighting
	inspected time.Time
	epoch     string
	count     int64
	counted   time.Time // when the call that saw count was sent
	lostEpoch string
}

// witnesses holds a Store's witnesses: one for each shard that it has had.
type witnesses struct {
	byKey  sync.Map
	denied atomic.Bool // the log has been told that INFO is
}

// findWitness gives sh the first of a fixed series of markers that lives on it, so
// that all replicas choose the same.
func (sh *shard) findWitness() *witness {
	s := sh.store
	w := sh.witness.Load()
	if w != nil && s.shards.of(w.key) == sh {
		return w
	}
	key := s.key("w", "0")
	for i := 1; sh.addr != "" && s.shards.of(key) != sh && i < 16*maxShards; i++ {
		key = s.key("w", strconv.Itoa(i))
	}
	found, _ := s.witnesses.byKey.LoadOrStore(key, &witness{store: s, key: key})
	sh.witness.Store(found.(*witness))
	return found.(*witness)
}

// checkUp looks again at the server's settings and its marker, if that is due. It does not wait.
func (sh *shard) checkUp() {
	s := sh.store
	now, due := time.Since(s.opened), sh.nextCheckup.Load()
	if int64(now) < due || !sh.nextCheckup.CompareAndSwap(due, int64(now+checkUpEvery)) {
		return
	}
	sh.chores.Post(&chore{run: func() bool {
		if due > 0 {
			s.survey.take(sh, isSingle)
		}
		v := &visit{witness: sh.findWitness()}
		calls := []scriptCall{v.call()}
		if !v.inspects {
			return false
		}
		answered := sh.exchange(calls)
		v.end(calls[0].cmd)
		return answered
	}})
}

// A visit is one call of a witness, for the claims that went just before it.
type visit struct {
	*witness
	claims   []*recordOp
	ttl      time.Duration // the longest of theirs
	sent     time.Time
	inspects bool
}

// planVisits may block, for a Cluster's routes.
func (s *Store) planVisits(ops []*recordOp) (visits []*visit) {
	s.shards.learnRoutes()
	for _, o := range ops {
		if o.claimTTL == 0 {
			continue
		}
		w := s.shards.of(o.key).findWitness()
		i := slices.IndexFunc(visits, func(v *visit) bool { return v.witness == w })
		if i < 0 {
			i, visits = len(visits), append(visits, &visit{witness: w})
		}
		visits[i].claims, visits[i].ttl = append(visits[i].claims, o), max(visits[i].ttl, o.claimTTL)
	}
	return visits
}

func (v *visit) call() scriptCall {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sent = time.Now()
	v.inspects = v.sent.Sub(v.inspected) >= inspectEvery
	known, ago := "", int64(0)
	if since := v.sent.Sub(v.counted); since < markerMargin {
		known, ago = v.epoch, millis(since+transitMargin)
	}
	return witnessScript.on(v.key, v.inspects, millis(v.ttl), millis(markerMargin), rand.Text()[:13], known, v.count, ago)
}

// end reads the reply, and gives the claims what it says. A claim whose server is
// not known to be sound fails, though it may have been granted.
func (v *visit) end(cmd *redis.Cmd) {
	reply, err := cmd.Slice()
	if err == nil && len(reply) != 6 {
		err = errShortReply
	}
	var seen sighting
	if err == nil {
		seen = v.read(reply)
	}
	for _, o := range v.claims {
		if o.seen = seen; o.Err == nil && err != nil {
			o.Err = fmt.Errorf("checking the server after a claim: %s", err.Error()) // not ErrNotApplied, whatever err is
		}
	}
}

func (v *visit) read(reply []any) sighting {
	text := func(i int) string { s, _ := reply[i].(string); return s }
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	info, policy, aof, epoch, count, age := text(0), text(1), text(2), text(3), number(4), time.Duration(number(5))*time.Millisecond
	log := v.store.log

	v.mu.Lock()
	defer v.mu.Unlock()
	if info == "denied" && !v.store.witnesses.denied.Swap(true) {
		log.Warn("redisstore: INFO is not allowed, so Weir cannot check that Redis keeps its keys; allow +info, or see to maxmemory-policy noeviction yourself")
	}
	if info != "" && !v.sent.Before(v.inspected) {
		if policy != "" && policy != v.seen.evicts {
			log.Warn("redisstore: Redis evicts keys, so a limit can start afresh and a record be lost; set maxmemory-policy noeviction", "maxmemory_policy", policy)
		}
		v.inspected, v.seen.evicts, v.seen.volatile = v.sent, policy, aof == "0"
	}
	if epoch == "" || epoch != v.epoch && v.sent.Before(v.counted) {
		return v.seen
	}
	if epoch != v.epoch || count > v.count {
		v.epoch, v.count, v.counted = epoch, count, v.sent
	}
	if age >= 0 && epoch != v.lostEpoch {
		if v.lostEpoch, v.seen.lostAt = epoch, time.Now().Add(-age); age < v.ttl {
			log.Error("redisstore: Redis has lost data, by a restart, a failover or a flush, so a retry of an earlier request may run again; "+
				"set appendonly yes and appendfsync always", "found_at", v.seen.lostAt)
		}
	}
	return v.seen
}
