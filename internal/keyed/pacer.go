package keyed

import (
	"maps"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
)

// Verdict is what the broker made of a release.
type Verdict uint8

const (
	// Taken is a release that needs no more care.
	Taken Verdict = iota
	// Full is a release that a queue rejected.
	Full
	// NoQueue is a release that reached no queue.
	NoQueue
)

const (
	// A full destination is left alone for a time between these, longer while it takes nothing.
	shortestPause = 10 * time.Millisecond
	longestPause  = 2 * time.Second
	// heldSize is the size of a carrier of held messages, and heldSpacing the
	// time between two. They bound what a backlog costs, however large it is.
	heldSize    = 32 << 10
	heldSpacing = 10 * time.Millisecond
	// largestRound is the most releases that are tried before any verdict is heeded.
	largestRound = 512
	// takenPerTry is how many releases a destination that was full must take for each more in a round.
	takenPerTry = 8
	// forgetAfter is how long a destination stays suspect after it was last full.
	forgetAfter = time.Minute
)

// pacer remembers the destinations that have refused releases.
type pacer struct {
	full map[plan.Destination]*gate
	// noQueue is shared by all that have no queue, which may be any number.
	noQueue line
	pruned  time.Time
}

// line spaces out the carriers of held messages.
type line struct {
	end time.Time
}

// join returns how long a carrier of this size waits.
func (l *line) join(now time.Time, pause time.Duration, size int) time.Duration {
	wait := max(pause, l.end.Sub(now))
	l.end = now.Add(wait + heldSpacing*time.Duration(size)/heldSize)
	return wait
}

// gate feels its way into a destination that was full. The other queues of its
// exchange get a copy of every message that it rejects, so few must be tried in vain.
type gate struct {
	line line
	// taken counts the releases since it was last full.
	taken int
	pause time.Duration
	opens time.Time
}

// Release offers releases to publish, which returns a verdict for each, and
// returns the carriers in which those that were not taken wait for another try.
func (m *Machine) Release(now time.Time, releases []Release, publish func([]Release) ([]Verdict, error)) ([]Carrier, error) {
	m.pacer.prune(now)
	var noQueue []*Item
	full := map[plan.Destination][]*Item{}
	for len(releases) > 0 {
		round, later, shut := m.pacer.admit(now, releases)
		for i := range shut {
			full[shut[i].To] = append(full[shut[i].To], shut[i].keyless())
		}
		if len(round) == 0 {
			break
		}
		verdicts, err := publish(round)
		if err != nil {
			return nil, err
		}
		for i, verdict := range verdicts {
			r := &round[i]
			m.pacer.learn(now, r.To, verdict)
			switch verdict {
			case Full:
				full[r.To] = append(full[r.To], r.keyless())
			case NoQueue:
				noQueue = append(noQueue, r.keyless())
			case Taken:
			}
		}
		releases = later
	}

	carriers := m.hold(now, noQueue, &m.pacer.noQueue, longestPause)
	for to, items := range full {
		g := m.pacer.full[to]
		carriers = append(carriers, m.hold(now, items, &g.line, g.opens.Sub(now))...)
	}
	return carriers, nil
}

func (m *Machine) hold(now time.Time, items []*Item, l *line, pause time.Duration) (carriers []Carrier) {
	for _, run := range Split(items, heldSize) {
		carriers = append(carriers, m.carrier(run, l.join(now, pause, sizeOf(run))))
	}
	return carriers
}

// admit sorts releases into those to try now, those for a later round, and
// those whose destination is to be left alone.
func (p *pacer) admit(now time.Time, releases []Release) (round, later, shut []Release) {
	if len(p.full) == 0 {
		end := min(len(releases), largestRound)
		return releases[:end], releases[end:], nil
	}
	admitted := map[*gate]int{}
	for _, r := range releases {
		switch g := p.full[r.To]; {
		case g != nil && now.Before(g.opens):
			shut = append(shut, r)
		case len(round) < largestRound && (g == nil || admitted[g] <= g.taken/takenPerTry):
			admitted[g]++
			round = append(round, r)
		default:
			later = append(later, r)
		}
	}
	return round, later, shut
}

func (p *pacer) learn(now time.Time, to plan.Destination, verdict Verdict) {
	g := p.full[to]
	switch {
	case verdict == Full && g == nil:
		if p.full == nil {
			p.full = map[plan.Destination]*gate{}
		}
		p.full[to] = &gate{pause: shortestPause, opens: now.Add(shortestPause)}
	case g == nil || now.Before(g.opens):
	case verdict == Full:
		g.taken = 0
		g.pause = min(2*g.pause, longestPause)
		g.opens = now.Add(g.pause)
	default:
		g.taken++
		g.pause = shortestPause / 2
	}
}

func (p *pacer) prune(now time.Time) {
	if now.Sub(p.pruned) < forgetAfter {
		return
	}
	p.pruned = now
	maps.DeleteFunc(p.full, func(_ plan.Destination, g *gate) bool { return now.Sub(g.opens) > forgetAfter })
}
