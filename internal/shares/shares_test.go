package shares_test

import (
	"math/rand/v2"
	"testing"

	"github.com/weir/weir/internal/shares"
)

func fill(r *shares.Room, scope uint64) int64 {
	for r.Admits(scope, 1) {
		r.Add(scope, 1)
	}
	return r.Held(scope)
}

func TestEachScopeCanTakeThreeQuartersOfWhatOthersLeave(t *testing.T) {
	r := &shares.Room{Size: 1024}
	for i, want := range []int64{768, 192, 48} {
		if got := fill(r, uint64(i+1)); got != want {
			t.Errorf("scope %d took %d, want %d", i+1, got, want)
		}
	}
	if got := fill(r, 0); got != 16 {
		t.Errorf("nobody's claims took %d, want the last 16", got)
	}
}

func TestAScopeThatOutgrowsItsShareShutsOutOnlyItself(t *testing.T) {
	r := &shares.Room{Size: 1000}
	r.Add(1, 600)
	r.Add(2, 5000)
	if own, other := r.Admits(2, 1), fill(r, 3); own || other != 75 {
		t.Errorf("it is admitted: %v, and another scope takes %d; want false and 75", own, other)
	}
}

func TestAllRoomComesBack(t *testing.T) {
	r, random := &shares.Room{Size: 1024}, rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		scope := random.Uint64N(200)
		r.Add(scope, max(random.Int64N(900)-400, -r.Held(scope)))
	}
	for scope := range uint64(200) {
		r.Add(scope, -r.Held(scope))
	}
	if got := fill(r, 0); got != 1024 {
		t.Errorf("there is room for %d, want 1024", got)
	}
}

func TestManySmallScopesStayWithinTheRoom(t *testing.T) {
	r, admitted := &shares.Room{Size: 1000}, 0
	for scope := uint64(1); r.Admits(scope, 1); scope++ {
		r.Add(scope, 100)
		admitted++
	}
	if admitted != 10 {
		t.Errorf("%d scopes of 100 were admitted to a room of 1,000", admitted)
	}
}
