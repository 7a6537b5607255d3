// Package shares divides a fixed amount of room among scopes, so that no one of
// them can take it all.
package shares

import "maps"

// A Room admits a scope while that holds less than three times what is free. So one
// scope can take three quarters, the next three quarters of the rest, and so on.
//
// What a scope was admitted for may turn out larger than its share. The excess
// counts against that scope alone, if it holds over an eighth of the room: many
// small excesses would add up. Scope zero is nobody, and can take all the room.
//
// A Room is not safe for concurrent use. It keeps an entry only for a scope that
// holds something.
type Room struct {
	// Size is the room that there is.
	Size int64

	held    map[uint64]holding
	peak    int   // of len(held), since a map gives memory back only by being copied
	counted int64 // what is held, less the excess
}

type holding struct{ all, counted int64 }

// Admits reports whether scope may take n more.
func (r *Room) Admits(scope uint64, n int64) bool {
	free := r.Size - r.counted
	return free >= n && (scope == 0 || r.held[scope].all/3 < free)
}

// Held returns what scope holds.
func (r *Room) Held(scope uint64) int64 { return r.held[scope].all }

// Add changes what scope holds by n, whether or not there is room.
func (r *Room) Add(scope uint64, n int64) {
	if n == 0 {
		return
	}
	h := r.held[scope]
	r.counted -= h.counted
	if h.all += n; scope == 0 {
		h.counted = h.all
	} else {
		left := r.Size - r.counted
		h.counted = min(h.all, max(h.counted, left-left/4, r.Size/8))
	}
	r.counted += h.counted
	if h.all != 0 {
		if r.held == nil {
			r.held = map[uint64]holding{}
		}
		r.held[scope] = h
		r.peak = max(r.peak, len(r.held))
		return
	}
	delete(r.held, scope)
	if r.peak > 64 && len(r.held) < r.peak/4 {
		r.held, r.peak = maps.Collect(maps.All(r.held)), len(r.held)
	}
}
