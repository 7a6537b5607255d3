// Package shares divides a fixed amount of room among scopes, so that no one of
// them can take it all.
package shares

import "maps"

// A Room admits a scope while that holds less than three times what is free. So one
// scope can take three quarters, the next three quarters of the rest, and so on.
//
// What a scope was admitted for may turn out larger than its share. The excess
// counts against that scope alone. Scope zero is nobody, and can take all the room.
//
// A Room is not safe for concurrent use. It keeps an entry only for a scope that
// holds something.
type Room struct {
	// Size is the room that there is.
	Size int64

	held    map[uint64]int64
	peak    int   // of len(held), since a map gives memory back only by being copied
	counted int64 // what is held, less the excess
}

// Admits reports whether scope may take n more.
func (r *Room) Admits(scope uint64, n int64) bool {
	free := r.Size - r.counted
	return free >= n && (scope == 0 || r.held[scope]/3 < free)
}

// Held returns what scope holds.
func (r *Room) Held(scope uint64) int64 { return r.held[scope] }

// Add changes what scope holds by n, whether or not there is room.
func (r *Room) Add(scope uint64, n int64) {
	if n == 0 {
		return
	}
	before := r.held[scope]
	after := before + n
	if share := r.Size - r.Size/4; scope != 0 {
		n = min(after, share) - min(before, share)
	}
	r.counted += n
	if after != 0 {
		if r.held == nil {
			r.held = map[uint64]int64{}
		}
		r.held[scope] = after
		r.peak = max(r.peak, len(r.held))
		return
	}
	delete(r.held, scope)
	if r.peak > 64 && len(r.held) < r.peak/4 {
		r.held, r.peak = maps.Collect(maps.All(r.held)), len(r.held)
	}
}
