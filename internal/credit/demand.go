package credit

import "github.com/weir/weir/internal/quota"

// busyRequests in one lease length make a key worth holding credit for.
const busyRequests = 8

// Demand counts a key's requests in this interval and the one before.
type Demand struct {
	end        int64
	this, last quota.Amount
}

// Add counts a request, in intervals of the given length.
func (d *Demand) Add(now, interval, cost int64) {
	if now >= d.end {
		d.roll(now, interval)
	}
	d.this.Cost = min(d.this.Cost+min(cost, quota.MaxCount), quota.MaxCount)
	d.this.Requests++
}

func (d *Demand) roll(now, interval int64) {
	if now >= d.end+interval {
		*d = Demand{end: now + interval}
	} else {
		*d = Demand{end: d.end + interval, last: d.this}
	}
}

// Busy reports whether either interval had enough requests.
func (d *Demand) Busy() bool { return max(d.this.Requests, d.last.Requests) >= busyRequests }

// want is half the larger interval.
func (d *Demand) want() quota.Amount {
	return quota.Amount{Cost: max(d.this.Cost, d.last.Cost) / 2, Requests: max(d.this.Requests, d.last.Requests) / 2}
}
