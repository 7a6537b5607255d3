package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/idempotency"
)

var fingerprint = sha256.Sum256([]byte(`{"amount":500}`))

func (r rig) firstCalls(target float64) {
	runner, err := idempotency.New(idempotency.Config{Name: "payments", Store: r.store})
	check(err)
	var calls atomic.Int64
	weir := each("Weir", func() {
		calls.Add(1)
		_, err := runner.Do(r.ctx, idempotency.Request{Scope: "acct_1", Key: rand.Text(), Fingerprint: fingerprint}, func(ctx context.Context) (string, error) {
			tx, err := r.store.Tx(ctx)
			if err != nil {
				return "", err
			}
			return charge(ctx, tx)
		})
		check(err)
	})
	peer := each("look, claim, transaction", func() {
		calls.Add(1)
		check(r.byHand("acct_1:" + rand.Text()))
	})
	r.row("A first call that inserts one row", target, weir, peer)

	var charges, records int64
	check(r.pool.QueryRow(r.ctx, `SELECT (SELECT count(*) FROM charges),
		(SELECT count(*) FROM weir_records WHERE state = 'done') + (SELECT count(response) FROM own_keys)`).Scan(&charges, &records))
	if charges != calls.Load() || records != calls.Load() {
		log.Fatalf("%d calls left %d charges and %d records", calls.Load(), charges, records)
	}
}

func charge(ctx context.Context, tx pgx.Tx) (response string, err error) {
	var id int64
	err = tx.QueryRow(ctx, `INSERT INTO charges (amount) VALUES ($1) RETURNING id`, 500).Scan(&id)
	return fmt.Sprintf(`{"id":%d,"amount":500,"currency":"usd","status":"succeeded"}`, id), err
}

// byHand looks for the key, claims it, and then inserts and completes in one transaction.
func (r rig) byHand(key string) error {
	var response []byte
	if err := r.pool.QueryRow(r.ctx, `SELECT response FROM own_keys WHERE key = $1`, key).Scan(&response); !errors.Is(err, pgx.ErrNoRows) {
		return errors.Join(errors.New("the key is not new"), err)
	}
	_, err := r.pool.Exec(r.ctx, `INSERT INTO own_keys VALUES ($1, $2, now() + '15 s', now() + '24 h') ON CONFLICT DO NOTHING`, key, fingerprint[:])
	if err != nil {
		return err
	}
	return pgx.BeginFunc(r.ctx, r.pool, func(tx pgx.Tx) error {
		response, err := charge(r.ctx, tx)
		if err == nil {
			_, err = tx.Exec(r.ctx, `UPDATE own_keys SET response = $2, locked_until = NULL WHERE key = $1`, key, []byte(response))
		}
		return err
	})
}
