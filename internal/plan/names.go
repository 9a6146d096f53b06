package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	// DefaultPrefix starts every broker name that millpond owns.
	DefaultPrefix = "millpond"
	// MaxName is AMQP's limit, in bytes, on names and routing keys.
	MaxName = 255

	version   = ".v1."
	rungInfix = version + "rung."
	laneInfix = version + "lane."
)

// Prefix is the first part of the broker names that millpond owns.
type Prefix string

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,99}$`)

// Validate refuses a prefix that the broker would not keep as it is.
func (p Prefix) Validate() error {
	if !validPrefix.MatchString(string(p)) || strings.HasPrefix(string(p)+".", "amq.") {
		return fmt.Errorf(`prefix %s: use 1 to 100 letters, digits and "_.:-", and not the broker's own "amq"`, Quote(string(p)))
	}
	return nil
}

// Root starts every name of this prefix and format version.
func (p Prefix) Root() string { return string(p) + version }

// Parked names the queue, and the exchange before it, that catches messages
// whose next hop is missing.
func (p Prefix) Parked() string { return p.Root() + "parked" }

// Rung names a rung's queue.
func (p Prefix) Rung(r Rung) string { return string(p) + rungInfix + r.String() }

// Lanes starts the name of every lane.
func (p Prefix) Lanes() string { return string(p) + laneInfix }

// Entry names the exchange to which every route is published.
func (p Prefix) Entry() string { return p.Root() + "entry" }

// Level names a level's exchange.
func (p Prefix) Level(l Level) string {
	if l == Start {
		return p.Root() + "level.start"
	}
	return p.Root() + "level." + Rung{Level: l, Digit: 1}.String()
}

// Return names the exchange that leads back to one durable queue.
func (p Prefix) Return() string { return p.Root() + "return" }

// Temporary names the exchange that leads back to temporary queues.
func (p Prefix) Temporary() string { return p.Root() + "temporary" }

// Filter names the exchange that leads to a headers exchange and to the sink.
func (p Prefix) Filter(exchange string) string { return p.Root() + "filter." + digest(exchange) }

// Sink names the queue that drops whatever it gets.
func (p Prefix) Sink() string { return p.Root() + "sink" }

// IsHop tells whether a queue is a rung or a lane, under any prefix.
func IsHop(queue string) bool {
	return strings.Contains(queue, rungInfix) || strings.Contains(queue, laneInfix)
}

// Quote makes a name safe to print, and cuts one that is absurdly long.
func Quote(name string) string {
	if len(name) > MaxName {
		return strconv.Quote(name[:60]) + "..."
	}
	return strconv.Quote(name)
}

// digest identifies a list of strings. Lengths keep ("a","bc") from ("ab","c").
func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s,", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
