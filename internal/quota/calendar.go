package quota

import (
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/weir/weir/internal/mend"
)

const (
	// Day is the Period of a calendar day, whatever its length.
	Day = 24 * 3600 * 1_000_000
	// Month is the Period of a calendar month, whatever its length.
	Month = 30 * Day
)

func (v Values) checkCalendar() error {
	switch {
	case v.BillingDay == 0 && v.Zone == "":
		return nil
	case v.BillingDay < 0 || v.BillingDay > 31:
		return mend.New(fmt.Sprintf("the billing day is %d", v.BillingDay), "it must be from 1 to 31")
	case v.BillingDay != 0 && v.Period != Month:
		return errors.New("a billing day belongs to a month only, as in 1000/month day=15")
	case v.BillingDay == 0 && v.Period != Day:
		return errors.New("a zone belongs to a month or a day only, as in 1000/day zone=Europe/Berlin")
	case v.Algorithm != FixedWindow:
		return errors.New("a month, or a day in a zone, is a fixed window, and takes no burst or other algorithm")
	}
	_, err := loadZone(v.Zone)
	return err
}

// zoneName has none of the characters that stored state is split at.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]{0,31}(/[\w+-]{1,32}){0,2}$`)

// zones remembers what has been read from the time zone database, whose size
// bounds it. Without it, each customer's limits would hold a copy of their zone.
var zones sync.Map

func loadZone(name string) (*time.Location, error) {
	if name == "" {
		return time.UTC, nil
	}
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	// Local would differ between replicas.
	if zoneName.MatchString(name) && name != "Local" {
		if zone, err := time.LoadLocation(name); err == nil {
			zones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, mend.New(fmt.Sprintf("the zone %q is unknown", name), "write an IANA name with its capitals, such as Europe/Berlin, "+
		"and import time/tzdata if the system has no zone data")
}

// OnCalendar reports whether r's windows vary in length.
func (r *Rule) OnCalendar() bool { return r.zone != nil }

// Window returns the A of the window that holds t: one Period before its end.
func (r *Rule) Window(t int64) int64 {
	if r.zone == nil {
		return t - t%r.Period
	}
	_, end := r.Edges(t)
	return end - r.Period
}

// Edges returns the start and end of the calendar window that holds t.
func (r *Rule) Edges(t int64) (start, end int64) {
	year, month, day := time.UnixMicro(t).In(r.zone).Date()
	edge := func(i int) int64 {
		if r.BillingDay == 0 {
			return r.startOfDay(year, month, day+i)
		}
		month := month + time.Month(i)
		last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		return r.startOfDay(year, month, min(r.BillingDay, last))
	}
	if start = edge(0); t < start {
		return edge(-1), start
	}
	if end = edge(1); t >= end { // a clock that was put back over midnight shows the old date again
		return end, edge(2)
	}
	return start, end
}

// startOfDay returns the first instant of a date. A clock change can skip its
// midnight or show it twice, and time.Date does not say which side it takes.
func (r *Rule) startOfDay(year int, month time.Month, day int) int64 {
	midnight := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix()
	offsetAt := func(t int64) int64 {
		_, offset := time.Unix(t, 0).In(r.zone).Zone()
		return int64(offset)
	}
	const reach = 15 * 3600 // beyond any zone's offset
	before, after := offsetAt(midnight-reach), offsetAt(midnight+reach)
	if offsetAt(midnight-before) == before || offsetAt(midnight-after) != after {
		return (midnight - before) * 1e6
	}
	return (midnight - after) * 1e6
}

// shortestWindow is no longer than any of r's windows.
func (r *Rule) shortestWindow() int64 {
	if r.zone == nil {
		return r.Period
	}
	return r.Period / 10 * 9
}
