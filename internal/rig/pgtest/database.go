package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/rig/redistest"
	"github.com/weir/weir/store/pgstore"
)

// shared is the test binary's one server. No test stops it, so it need not sync.
var shared = sync.OnceValues(func() (*Server, error) { return Launch("fsync=off") })

// A Database is one test's schema, which its URL puts first on the search path.
type Database struct {
	// Addr is the address in URL.
	Addr string
	// URL takes more parameters after an "&".
	URL string

	schema string
}

// New returns an empty schema on a server that the test binary shares. Do not
// use it inside a synctest bubble.
func New(tb testing.TB) Database {
	tb.Helper()
	s, err := shared()
	require(tb, err)
	return s.Database(tb)
}

// Database returns a new, empty schema.
func (s *Server) Database(tb testing.TB) Database {
	tb.Helper()
	schema := "test_" + strings.ToLower(rand.Text())
	// With pg_catalog last, StopClock can stand in for one of its functions.
	d := Database{Addr: s.Addr, URL: s.URL() + "&search_path=" + schema + ",pg_catalog", schema: schema}
	d.Exec(tb, "CREATE SCHEMA "+schema)
	return d
}

// Via returns d as it is reached through a proxy at addr.
func (d Database) Via(addr string) Database {
	d.URL, d.Addr = strings.Replace(d.URL, d.Addr, addr, 1), addr
	return d
}

// With returns d with a parameter, such as "pool_max_conns=4", added to its URL.
func (d Database) With(parameter string) Database {
	d.URL += "&" + parameter
	return d
}

// Unprivileged returns d as a role sees it that can only read and write the tables made so far.
func (d Database) Unprivileged(tb testing.TB) Database {
	tb.Helper()
	d.Exec(tb, fmt.Sprintf(`CREATE ROLE %[1]s LOGIN; GRANT USAGE ON SCHEMA %[1]s TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]s TO %[1]s`, d.schema))
	return d.With("user=" + d.schema)
}

// Exec runs statements on a connection of their own.
func (d Database) Exec(tb testing.TB, sql string) {
	tb.Helper()
	ctx := context.Background()
	cfg, err := pgxpool.ParseConfig(d.URL)
	require(tb, err)
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	require(tb, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	require(tb, err)
}

// Pool returns a new pool, closed when the test ends.
func (d Database) Pool(tb testing.TB) *pgxpool.Pool {
	tb.Helper()
	pool, err := pgxpool.New(context.Background(), d.URL)
	require(tb, err)
	tb.Cleanup(pool.Close)
	return pool
}

// Store returns a new, migrated store over a new pool, as one more replica
// would have. It is closed when the test ends.
func (d Database) Store(tb testing.TB) *pgstore.Store {
	tb.Helper()
	st, err := pgstore.New(d.Pool(tb), pgstore.Config{})
	require(tb, err)
	tb.Cleanup(func() { _ = st.Close() })
	require(tb, st.Migrate(tb.Context()))
	return st
}

// StopClock stops clock_timestamp() at a time, for the schema's users, and
// returns the function that sets it anew. Call it before any Store or Pool.
func (d Database) StopClock(tb testing.TB, at time.Time) (set func(time.Time)) {
	tb.Helper()
	d.Exec(tb, `CREATE TABLE test_clock AS SELECT now() AS at;
		CREATE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE sql AS 'SELECT at FROM test_clock'`)
	pool := d.Pool(tb)
	set = func(at time.Time) {
		_, err := pool.Exec(context.Background(), "UPDATE test_clock SET at = $1", at)
		require(tb, err)
	}
	set(at)
	return set
}

const bouncerConfig = `[databases]
postgres = host=127.0.0.1 port=%s user=weir connect_query='SET search_path = %s, pg_catalog'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
`

// Bouncer returns d as it is reached through a PgBouncer in transaction mode,
// which runs until the test ends. A pool needs a default_query_exec_mode for it.
func (d Database) Bouncer(tb testing.TB) Database {
	tb.Helper()
	program, err := find("pgbouncer", "/usr/sbin")
	require(tb, err)
	dir, err := newWorkDir()
	require(tb, err)
	tb.Cleanup(dir.remove)
	addr, err := redistest.FreeAddr()
	require(tb, err)
	_, from, _ := net.SplitHostPort(addr)
	_, to, _ := net.SplitHostPort(d.Addr)
	require(tb, os.WriteFile(filepath.Join(dir.path, "pgbouncer.ini"), fmt.Appendf(nil, bouncerConfig, to, d.schema, from), 0o644))
	p, err := dir.start("TERM", program, []string{"pgbouncer.ini"}, func(ctx context.Context) bool {
		return strings.HasPrefix(show(ctx, URL(addr), "search_path"), d.schema)
	})
	require(tb, err)
	tb.Cleanup(p.stop)
	return Database{Addr: addr, URL: URL(addr), schema: d.schema}
}
