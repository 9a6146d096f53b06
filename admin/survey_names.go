package admin

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// owns tells whether a name is millpond's, under this prefix. Dead letters never are.
func (s *survey) owns(name string) bool {
	return strings.HasPrefix(name, s.prefix.Root()) && !plan.IsDead(name)
}

func (s *survey) isOursOrDead(name string) bool { return s.owns(name) || plan.IsDead(name) }

// isUsers tells whether a queue is the user's own: neither dead letters, nor millpond's under any prefix.
func (s *survey) isUsers(name string) bool {
	return !s.isOursOrDead(name) && !ladderQueue.MatchString(name)
}

// isBookkeeping is true of our queues that never hold a user's message. An
// index only lists messages, and copies only repeat them: they wait on the ladder.
func (s *survey) isBookkeeping(name string) bool {
	_, isIndex := s.indexOf(name)
	isCopies := strings.HasPrefix(name, plan.Inbox{Prefix: s.prefix}.Copies())
	return isIndex || isCopies || s.prefix.IsUpkeep(name) || strings.HasPrefix(name, s.prefix.Answers())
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

// ladderQueue matches millpond's queues under any prefix.
var ladderQueue = regexp.MustCompile(`\.v1\.(?:(?:rung|lane|inbox|index|copies)\.|(?:parked|registry|probe)$)`)
