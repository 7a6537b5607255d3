package storetest

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// A RecordsHarness gives one case of [Records] its back end.
type RecordsHarness struct {
	// Store is the back end. It need not be empty: each case has its own keys.
	Store store.Records
	// Replica is a second handle on the same data. Nil means Store.
	Replica store.Records
	// Advance moves the back end's clock, and its expiry, forward. Nil means
	// that the clock is real, and the cases sleep for a few milliseconds.
	Advance func(time.Duration)

	_ [0]func()
}

// Records checks a back end against the contract of [store.Records], and of
// [store.RecordWatcher] if it has that. It calls harness once for each case.
func Records(t *testing.T, harness func(*testing.T) RecordsHarness) {
	for _, c := range []struct {
		rule string
		run  func(recordCase)
	}{
		{"TheFirstClaimIsGrantedAndNoOther", recordCase.firstClaim},
		{"OneOfManyClaimsAtOnceIsGranted", recordCase.racingClaims},
		{"AResultComesBackByteForByte", recordCase.results},
		{"KeysShareNothing", recordCase.separateKeys},
		{"AnotherFingerprintChangesNothingAndSeesNoResult", recordCase.otherFingerprint},
		{"OnlyTheOwnerCanRenewOrSettle", recordCase.strangers},
		{"ARepeatedClaimCountsNoAttempt", recordCase.repeatedClaim},
		{"ASettledRecordIgnoresItsOwnersLateCalls", recordCase.lateCalls},
		{"AFailureKeepsTheFingerprintAndTheCount", recordCase.failure},
		{"AReleaseUndoesItsOwnAttemptOnly", recordCase.release},
		{"ALapsedRecordIsTakenOverAndItsOldOwnerIsShutOut", recordCase.takeover},
		{"ALapsedOwnerCanGoOnWhileNobodyHasTakenOver", recordCase.lapsedOwner},
		{"AtMostOnceMakesAnAbandonedRecordUnknownForGood", recordCase.atMostOnce},
		{"ARecordEndsWithItsTTLInEveryState", recordCase.expiry},
		{"ARecordStaysForItsWholeTTL", recordCase.wholeTTL},
		{"ForgetRemovesARecordInEveryState", recordCase.forget},
		{"AWatcherWakesWhenTheRecordStopsRunning", recordCase.watch},
	} {
		t.Run(c.rule, func(t *testing.T) {
			h := harness(t)
			if h.Replica == nil {
				h.Replica = h.Store
			}
			if h.Advance == nil {
				h.Advance = time.Sleep
			}
			c.run(recordCase{t, h})
		})
	}
}

// On a real clock, a case counts only on a brief time having passed, and on a long one not.
const (
	recordBrief = 10 * time.Millisecond
	recordLong  = time.Hour
)

type recordCase struct {
	*testing.T
	h RecordsHarness
}

// newRecordClaim returns a claim on a new key.
func newRecordClaim() store.RecordClaim {
	c := store.RecordClaim{Lease: recordLong, TTL: 24 * recordLong, MayBeLost: true}
	rand.Read(c.Key[:])
	rand.Read(c.Fingerprint[:])
	return rivalClaim(c)
}

// rivalClaim returns c under another owner, with a long lease.
func rivalClaim(c store.RecordClaim) store.RecordClaim {
	rand.Read(c.Owner[:])
	c.Lease = recordLong
	return c
}

// A recordView is the part of a record that does not depend on the time.
type recordView struct {
	State    store.RecordState
	Granted  bool
	Attempts int
	Result   string
}

func grantedAttempt(n int) recordView { return recordView{store.RecordRunning, true, n, ""} }

func recordIn(state store.RecordState, attempts int) recordView {
	return recordView{State: state, Attempts: attempts}
}

func recordDone(attempts int, result string) recordView {
	return recordView{store.RecordDone, false, attempts, result}
}

func (c recordCase) check(call string, got store.Record, err error, want recordView) store.Record {
	c.Helper()
	if err != nil {
		c.Fatalf("%s: %v", call, err)
	}
	if view := (recordView{got.State, got.Granted, got.Attempts, got.Result}); view != want {
		c.Fatalf("%s = %v, granted %v, attempts %d, result %.40q (%d bytes); want %v, %v, %d, %.40q (%d bytes)", call,
			view.State, view.Granted, view.Attempts, view.Result, len(view.Result), want.State, want.Granted, want.Attempts, want.Result, len(want.Result))
	}
	return got
}

// Claims and lookups go through the replica, and an owner's calls through the store.

func (c recordCase) claim(claim store.RecordClaim, want recordView) store.Record {
	c.Helper()
	got, err := c.h.Replica.ClaimRecord(c.Context(), claim)
	return c.check("ClaimRecord", got, err, want)
}

func (c recordCase) lookup(claim store.RecordClaim, want recordView) store.Record {
	c.Helper()
	got, err := c.h.Replica.LookupRecord(c.Context(), claim.Key)
	return c.check("LookupRecord", got, err, want)
}

// call makes one of the calls that answer yes or no. CompleteRecord gives the result "result".
func (c recordCase) call(method string, claim store.RecordClaim, want bool) {
	c.Helper()
	var got bool
	var err error
	switch method {
	case "Renew":
		got, err = c.h.Store.RenewRecord(c.Context(), claim)
	case "Complete":
		got, err = c.h.Store.CompleteRecord(c.Context(), claim, "result")
	case "Fail":
		got, err = c.h.Store.FailRecord(c.Context(), claim)
	case "Release":
		got, err = c.h.Store.ReleaseRecord(c.Context(), claim)
	case "Forget":
		got, err = c.h.Store.ForgetRecord(c.Context(), claim.Key)
	default:
		c.Fatalf("storetest: no method %sRecord", method)
	}
	if err != nil || got != want {
		c.Fatalf("%sRecord = %v, %v; want %v", method, got, err, want)
	}
}

// shutOut checks that none of an owner's calls succeeds for claim.
func (c recordCase) shutOut(claim store.RecordClaim) {
	c.Helper()
	for _, method := range []string{"Renew", "Complete", "Fail", "Release"} {
		c.call(method, claim, false)
	}
}

// lapsed returns a claim that was granted and whose lease has passed.
func (c recordCase) lapsed() store.RecordClaim {
	c.Helper()
	claim := newRecordClaim()
	claim.Lease = recordBrief
	c.claim(claim, grantedAttempt(1))
	c.h.Advance(2 * recordBrief)
	return claim
}

// inEveryState returns one owner's claim for a record in each state, last changed with this TTL.
func (c recordCase) inEveryState(lease, ttl time.Duration) map[recordView]store.RecordClaim {
	c.Helper()
	var claims [4]store.RecordClaim
	for i := range claims {
		claims[i] = newRecordClaim()
		c.claim(claims[i], grantedAttempt(1))
	}
	c.call("Fail", claims[3], true)
	for i := range claims {
		claims[i].Lease, claims[i].TTL = lease, ttl
	}
	c.call("Renew", claims[0], true)
	c.call("Complete", claims[1], true)
	c.call("Fail", claims[2], true)
	cautious := rivalClaim(claims[3])
	cautious.AtMostOnce = true
	c.claim(cautious, recordIn(store.RecordUnknown, 1))
	return map[recordView]store.RecordClaim{
		recordIn(store.RecordRunning, 1): claims[0],
		recordDone(1, "result"):          claims[1],
		recordIn(store.RecordFailed, 1):  claims[2],
		recordIn(store.RecordUnknown, 1): claims[3],
	}
}
