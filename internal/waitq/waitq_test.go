package waitq

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestQueueServesByPriorityThenArrivalAndDisplacesTheLast(t *testing.T) {
	q := Queue[string]{Max: 3}
	_, _ = q.Push(0, "low 1")
	low2, _ := q.Push(0, "low 2")
	_, _ = q.Push(1, "high 1")
	if _, err := q.Push(0, "low 3"); !errors.Is(err, ErrFull) {
		t.Errorf("push into a full queue: got %v, want ErrFull", err)
	}
	_, _ = q.Push(1, "high 2")
	if err := low2.Wait(t.Context(), new(sync.Mutex)); !errors.Is(err, ErrFull) {
		t.Errorf("displaced waiter: got %v, want ErrFull", err)
	}
	var got []string
	for w := q.Front(); w != nil; w = q.Front() {
		got = append(got, w.Value)
		w.Wake(nil)
	}
	if want := []string{"high 1", "high 2", "low 1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTurnThatRacesCancellationIsKept(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 50 {
		q := Queue[int]{Max: 1}
		w, _ := q.Push(0, 0)
		w.Wake(nil)
		if err := w.Wait(ctx, new(sync.Mutex)); err != nil {
			t.Fatalf("got %v, want the turn", err)
		}
	}
}

func TestLinesPassTheTurnOverThoseWhoLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Lines[int]{MaxPerKey: 3, MaxTotal: 4}
		first, _ := l.Join("a", nil)
		second, _ := l.Join("a", nil)
		third, _ := l.Join("a", nil)
		if _, err := l.Join("a", nil); !errors.Is(err, ErrFull) {
			t.Errorf("past MaxPerKey: got %v, want ErrFull", err)
		}
		other, _ := l.Join("b", nil)
		if _, err := l.Join("c", nil); !errors.Is(err, ErrFull) {
			t.Errorf("past MaxTotal: got %v, want ErrFull", err)
		}
		turn := make(chan error, 1)
		go func() { turn <- third.Turn(t.Context()) }()
		second.Leave(nil)
		synctest.Wait()
		if len(turn) != 0 {
			t.Fatal("the third had its turn while the first still held it")
		}
		first.Leave(nil)
		if err := <-turn; err != nil {
			t.Fatal(err)
		}
		third.Leave(nil)
		other.Leave(nil)
		if len(l.lines) != 0 || l.total != 0 {
			t.Errorf("got %d lines and %d callers left, want none", len(l.lines), l.total)
		}
	})
}
