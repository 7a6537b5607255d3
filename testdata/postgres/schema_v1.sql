-- Weir's tables, version 1. Every statement is safe to repeat.

CREATE TABLE IF NOT EXISTS weir_schema (
    version integer PRIMARY KEY
);

-- Idempotency records. The key is a digest of the runner's name, the scope and
-- the idempotency key. The state is running, done, failed or unknown.
CREATE TABLE IF NOT EXISTS weir_records (
    key         bytea PRIMARY KEY,
    lease_ends  timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    attempts    integer NOT NULL,
    state       text NOT NULL,
    fingerprint bytea NOT NULL,
    owner       bytea NOT NULL,
    result      bytea NOT NULL
);
CREATE INDEX IF NOT EXISTS weir_records_expires_at ON weir_records (expires_at);

-- A renewed lease, whose times stand in for those of its running record. It has
-- a row of its own because, above READ COMMITTED, the work's transaction could
-- not complete a record that had changed since it began.
CREATE TABLE IF NOT EXISTS weir_leases (
    key        bytea PRIMARY KEY REFERENCES weir_records ON DELETE CASCADE,
    lease_ends timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

-- The state of rate limits, concurrency caps and the count of replicas, one row
-- for each key. A row may go once keep_until has passed. That time runs ahead in
-- steps, and pages are left half empty, so that most updates touch no index.
CREATE TABLE IF NOT EXISTS weir_counters (
    key        bytea PRIMARY KEY,
    keep_until timestamptz NOT NULL,
    state      bytea NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX IF NOT EXISTS weir_counters_keep_until ON weir_counters (keep_until);

INSERT INTO weir_schema SELECT 1 WHERE NOT EXISTS (SELECT FROM weir_schema);
