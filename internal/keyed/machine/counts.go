package machine

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
)

// Carriers and messages with no key have no entries. So notes count them, one for
// each second in which some come back or fall due. A note lapses when its second
// has passed, so no crash or purge can leave a count wrong for good.

const (
	// Counting takes a pass through every entry, during which the inbox waits. So
	// above freshCounts keys a count is reused, for cachePerKey for each of them.
	freshCounts = 20_000
	cachePerKey = 10 * time.Microsecond
)

// cachedCounts is the result of the last pass through a large index.
type cachedCounts struct {
	keyed.Counts
	until time.Time
}

// countKeyless counts a message that has no key until it is due.
func (m *Machine) countKeyless(msg *keyed.Message) {
	if msg.Due > m.now.UnixMilli() {
		m.next.count(keylessNote, msg.Due)
	}
}

// tally names a note that counts.
type tally struct {
	note   string
	second int64
}

// count adds one to the tally of the second in which a time falls.
func (g *openBatch) count(note string, at int64) {
	if g.tallies == nil {
		g.tallies = map[tally]int{}
	}
	g.tallies[tally{note: note, second: (at + 999) / 1000}]++
}

// saveTallies adds what a batch has counted to the notes.
func (m *Machine) saveTallies(tallies map[tally]int) {
	for t, n := range tallies {
		name := noteName(t.note, uint64(t.second))
		before, _ := strconv.Atoi(m.index.Note(name))
		m.index.SetNote(name, strconv.Itoa(before+n), t.second*1000)
	}
}

// addTallies adds the notes of one kind that have not lapsed to times, and returns their sum.
func (m *Machine) addTallies(note string, times *keyed.TimesLeft) (sum int) {
	add := func(second int64, n int) {
		if left := time.Unix(second, 0).Sub(m.now); left > 0 {
			times.Add(left-time.Second, n) // The second was rounded up.
			sum += n
		}
	}
	for name, value := range m.index.Notes(note) {
		second, _ := strconv.ParseInt(name, 36, 64)
		n, _ := strconv.Atoi(value)
		add(second, n)
	}
	for t, n := range m.next.tallies {
		if t.note == note {
			add(t.second, n)
		}
	}
	return sum
}

// counts answers a Count call.
func (m *Machine) counts() keyed.Counts {
	// The caller will take the carriers from the broker's own counts, so they must all be there.
	m.deferAnswers()
	keys, schedules := m.index.Size()
	if entries := keys + len(m.lines.byID); entries <= freshCounts || m.now.After(m.lastCounts.until) {
		m.lastCounts = cachedCounts{Counts: m.countEntries(), until: m.now.Add(time.Duration(entries) * cachePerKey)}
	}
	summary := *m.lastCounts.Summary
	summary.Holds = m.outlets.holds()
	m.next.summaries = append(m.next.summaries, &summary)
	return keyed.Counts{Keys: keys + m.lastCounts.Keys, Schedules: schedules, Overdue: m.lastCounts.Overdue, Dispatcher: m.config.Name, Summary: &summary}
}

// countEntries fills in the counts that take a pass through the index. Its Keys has only those that have nothing but a line.
func (m *Machine) countEntries() keyed.Counts {
	counts := keyed.Counts{Summary: &keyed.Summary{Index: m.index.ID()}}
	byTopic := map[string]*keyed.TopicCounts{}
	of := func(topic string) *keyed.TopicCounts {
		topic = strings.TrimPrefix(strings.TrimPrefix(topic, detachedTopics), memberTopics)
		if byTopic[topic] == nil && len(byTopic) >= keyed.MaxTopics {
			topic = ""
		}
		if byTopic[topic] == nil {
			byTopic[topic] = &keyed.TopicCounts{Topic: topic}
		}
		return byTopic[topic]
	}
	counts.Keys = m.summariseLines(counts.Summary)
	overdue := m.now.Add(-keyed.OverdueAfter).UnixMilli()
	for e := range m.index.All() {
		// A message that is long overdue from the ladder may have been purged.
		missing := max(e.Due, e.BackBy) < overdue
		switch {
		case strings.HasPrefix(e.Topic, lineTopics) || e.Is(index.Out):
		case isMember(e.Position) && e.Is(index.Held):
			of(e.Topic).Held++
		case missing && isDetached(e.Position):
		case e.Is(index.Held) && !missing:
			of(e.Topic).Held++
		default:
			of(e.Topic).Waiting++
			counts.Summary.Waiting.Add(time.UnixMilli(e.Due).Sub(m.now), 1)
			if missing && !isMember(e.Position) {
				counts.Overdue++
			}
		}
	}
	if keyless := m.addTallies(keylessNote, &counts.Summary.Waiting); keyless > 0 {
		of("").Waiting += keyless
	}
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		counts.Summary.Topics = append(counts.Summary.Topics, *byTopic[topic])
	}
	return counts
}
