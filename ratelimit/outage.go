package ratelimit

import (
	"fmt"
	"strings"
)

// An Outage is what to do while the store fails or is too slow. As text it is
// "local", "allow" or "refuse".
type Outage uint8

const (
	// OutageLocal enforces this replica's share of the limit, in memory.
	OutageLocal Outage = iota
	// OutageAllow admits everything.
	OutageAllow
	// OutageRefuse refuses everything.
	OutageRefuse
)

func (o Outage) String() string {
	if o > OutageRefuse {
		return fmt.Sprintf("Outage(%d)", uint8(o))
	}
	return [...]string{"local", "allow", "refuse"}[o]
}

// MarshalText implements encoding.TextMarshaler.
func (o Outage) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler, in any letter case.
func (o *Outage) UnmarshalText(text []byte) error {
	for known := range OutageRefuse + 1 {
		if strings.EqualFold(strings.TrimSpace(string(text)), known.String()) {
			*o = known
			return nil
		}
	}
	return fmt.Errorf("ratelimit: outage policy %q is unknown; use local, allow or refuse", text)
}
