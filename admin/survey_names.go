package admin

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// owns is true of millpond's own names. Dead letters are never among them.
func (s *survey) owns(name string) bool {
	return strings.HasPrefix(name, s.prefix.Root()) && !plan.IsDead(name)
}

func (s *survey) isOursOrDead(name string) bool { return s.owns(name) || plan.IsDead(name) }

// isUsers is false of dead letters, and of millpond's queues under any prefix.
func (s *survey) isUsers(name string) bool {
	return !s.isOursOrDead(name) && !ladderQueue.MatchString(name)
}

// isBookkeeping is true of our queues that never hold a user's message. An
// index only lists messages, which themselves wait on the ladder.
func (s *survey) isBookkeeping(name string) bool {
	_, isIndex := s.indexOf(name)
	return isIndex || s.prefix.IsUpkeep(name) || strings.HasPrefix(name, s.prefix.Answers())
}

// queuesWhere lists queues by name.
func (s *survey) queuesWhere(match func(name string) bool) []*queueInfo {
	var queues []*queueInfo
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		if match(name) {
			queues = append(queues, s.queues[name])
		}
	}
	return queues
}

// rung is a rung's queue, read back from the broker.
type rung struct {
	*queueInfo
	plan.Rung
}

// rungs lists those that exist, shortest first.
func (s *survey) rungs() []rung {
	var rungs []rung
	for _, q := range s.queuesWhere(s.owns) {
		label := q.Name[strings.LastIndexByte(q.Name, '.')+1:]
		if parsed, known := plan.ParseRung(label); known && s.prefix.Rung(parsed) == q.Name {
			rungs = append(rungs, rung{queueInfo: q, Rung: parsed})
		}
	}
	slices.SortStableFunc(rungs, func(a, b rung) int { return cmp.Compare(a.Wait(), b.Wait()) })
	return rungs
}

// ladderExchange matches an exchange that every ladder in use has, and captures its prefix.
var ladderExchange = regexp.MustCompile(`^(.+)\.v1\.(?:level\.start|return|keyed)$`)

// isUnused tells whether the vhost has nothing under the prefix, and then which prefixes it does have.
func (s *survey) isUnused() (unused bool, others []string) {
	names := slices.Collect(maps.Keys(s.exchanges))
	if slices.ContainsFunc(names, s.owns) || len(s.queuesWhere(s.owns)) > 0 {
		return false, nil
	}
	for _, name := range names {
		if match := ladderExchange.FindStringSubmatch(name); match != nil {
			others = append(others, match[1])
		}
	}
	slices.Sort(others)
	return true, slices.Compact(others)
}

// ladderQueue matches millpond's queues under any prefix.
var ladderQueue = regexp.MustCompile(`\.v1\.(?:(?:rung|lane|inbox|index)\.|(?:parked|registry|probe)$)`)
