package keyed

import (
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/observe"
)

const (
	// catchUp is how late a tick may be without the next ones being skipped.
	// Beyond it there was an outage, and the missed ticks become one.
	catchUp = 500 * time.Millisecond
	// maxParsed bounds the cache of rules.
	maxParsed = 4096
)

// TickUUID is the UUID of a recurring message's tick.
func TickUUID(topic, key string, due int64) string {
	return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d:%s,%d:%s,%d", len(topic), topic, len(key), key, due)).String()
}

// renew gives a series a new payload, and keeps its beat.
func (s *step) renew(e entry, item Item) {
	item.Due = e.current.due
	// Sending it round would put a tick off that is due, and for ever if replicas keep
	// publishing. Every cancel that was in time for the tick stands before this request.
	if item.Due <= min(item.Sent, s.now.UnixMilli()) {
		s.tick(item)
		return
	}
	s.enter(&item)
}

// tick releases a recurring message, and sends it round for the next time.
func (s *step) tick(item Item) {
	s.release(&item)
	s.report(item.Topic, item.entry(), observe.Ticked)
	next, goesOn := s.following(item.Rule, item.Due)
	if !goesOn {
		s.state.remove(item.Topic, item.Key)
		return
	}
	item.Due = next
	s.enter(&item)
}

// following is the tick to wait for after the one at due.
func (s *step) following(text string, due int64) (next int64, goesOn bool) {
	series, err := s.series(text)
	if err != nil {
		s.fault(fmt.Errorf("the series %s ends: %w", plan.Quote(text), err))
		return 0, false
	}
	beat := time.UnixMilli(due)
	after := beat
	// A tick that may be a duplicate cannot stand for others: its consumer may drop it.
	if s.now.Sub(beat) > catchUp && !s.redelivered {
		after = s.now
	}
	tick := series.Next(beat, after)
	return tick.UnixMilli(), !tick.IsZero()
}

func (m *Machine) series(text string) (rule.Series, error) {
	if series, found := m.parsed[text]; found {
		return series, nil
	}
	text = strings.Clone(text)
	series, err := rule.ParseSeries(text)
	if err != nil {
		return nil, err
	}
	if len(m.parsed) >= maxParsed {
		clear(m.parsed)
	}
	m.parsed[text] = series
	return series, nil
}
