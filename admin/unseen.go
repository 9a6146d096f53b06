package admin

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

// UnseenError is a call on keys that could not look everywhere in its scope. So a
// key that it did not find may be pending all the same. It matches its causes,
// such as [ErrNoManagement] and millpond.ErrNoDispatcher.
type UnseenError struct {
	// Unseen says what could not be seen, why, and what to do.
	Unseen []string
	causes []error
}

func (e *UnseenError) Error() string { return "could not see " + strings.Join(e.Unseen, "\nnor ") }

// Unwrap returns the causes.
func (e *UnseenError) Unwrap() []error { return e.causes }

// unseen says what could not be seen, why, and what to do. It follows "Could not see".
func unseen(part string, why error) string { return part + ": " + plainCause(why) }

// plainCause is a failure and its cure in plain words. The error's own words
// follow where they can add something.
func plainCause(err error) string {
	detail := " (" + wording.ErrorText(err) + ")"
	switch {
	case errors.Is(err, errNoCandidate):
		return "no program dispatches them, so their messages are late. Start a program of the topic, or `millpond serve`."
	case errors.Is(err, keyed.ErrNoDispatcher):
		return "their dispatcher does not answer. If this lasts, look at that program's log, and restart it if it is stuck."
	case errors.Is(err, ErrNoManagement):
		return "the management API cannot be read. Check its address, and that the user has the management tag." +
			strings.Replace(detail, ErrNoManagement.Error()+": ", "", 1)
	case errors.Is(err, ErrNoStatistics):
		return err.Error() + ". Switch them on in the broker's configuration."
	case errors.Is(err, errOutdated):
		return "the dispatcher is of an older release. Upgrade the programs of its topics."
	case errors.Is(err, errBeingRead):
		return err.Error() + ". Look again in a few seconds."
	case errors.Is(err, errUnavailable):
		return err.Error() + ". Start the nodes that are down."
	case errors.Is(err, transport.ErrBlocked):
		return "the broker has a memory or disk alarm. Free that resource, or raise its limit."
	case transport.Code(err) == amqp091.AccessRefused:
		return "this user lacks a permission. Grant it, or use another user." + detail
	case errors.Is(err, transport.ErrTimeout), errors.Is(err, transport.ErrNotConnected):
		return "the broker does not answer. Check its load and the network." + detail
	}
	return "the broker did not give it. Check the user's tags and permissions, and the broker's log." + detail
}

// unseenKeys has a line for each reason for which inboxes could not be asked.
func unseenKeys(inboxes []InboxStatus) (lines []string) {
	owners := map[string][]string{}
	for _, in := range inboxes {
		if in.Err != nil && !errors.Is(in.Err, errNotAsked) {
			cause := plainCause(in.Err)
			owners[cause] = append(owners[cause], in.Destination)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(owners)) {
		lines = append(lines, "the keys of "+wording.Some(owners[cause])+": "+cause)
	}
	return lines
}

// unseen says what the survey missed, so that it does not pass for zero.
// withoutAPI is what the caller loses if there is no management API.
func (s *survey) unseen(withoutAPI string) []string {
	switch {
	case s.apiErr != nil:
		return []string{unseen(withoutAPI, s.apiErr)}
	case !s.noStatistics:
		return []string{}
	}
	missed := []string{unseen("held messages", ErrNoStatistics)}
	for _, q := range s.queuesWhere(s.isOursOrDead) {
		if q.countErr != nil && !q.Exclusive {
			return append(missed, unseen("the messages in "+plan.Quote(q.Name)+", and perhaps in other queues", q.countErr))
		}
	}
	return missed
}
