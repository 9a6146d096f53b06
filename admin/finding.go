package admin

import (
	"slices"

	"github.com/millpond-go/millpond/internal/wording"
)

// Severity says how bad a finding is.
type Severity string

const (
	// Problem means that messages are, or will be, lost, stuck or early.
	Problem Severity = "problem"
	// Warning is a risk that may be intended, or may pass by itself.
	Warning Severity = "warning"
)

// The checks that make findings.
const (
	// CheckPrefix finds a prefix under which the vhost has nothing. Names has those that are in use.
	// It is a problem if there are any, and otherwise a warning.
	CheckPrefix = "prefix"
	// CheckMissing finds objects that something depends on.
	// That is a problem, but a rung or lane that is not bound yet is a warning.
	CheckMissing = "missing"
	// CheckMismatch finds a queue or exchange with settings that do not fit.
	// That is a problem, but dead letters with a low delivery limit are a warning.
	CheckMismatch = "mismatch"
	// CheckPolicy finds a policy that endangers messages. Names has the policy, then its queues.
	// One that deletes, hurries, parks, hides or refuses messages is a problem, and one
	// that drops dead letters a warning.
	CheckPolicy = "policy"
	// CheckHeld finds messages that a queue cannot pass on.
	// It is a problem if the destination or a queue's dead letters are gone or have no queue
	// bound, and for keyed messages with any cause but a full queue. Otherwise it is a
	// warning: a busy ladder has a few.
	CheckHeld = "held"
	// CheckParked finds messages whose next hop was missing.
	// They are a problem, but those that named no destination are a warning.
	CheckParked = "parked"
	// CheckBacklog finds messages in queues that have no consumer.
	// That is a problem in a queue that millpond serves, and a warning in any other.
	CheckBacklog = "backlog"
	// CheckDispatcher finds an inbox that nobody serves, and what dispatchers could not read.
	// The first is a problem, as is a dispatcher that does not answer. The second is a warning.
	CheckDispatcher = "dispatcher"
	// CheckOverdue finds keys that were due more than a minute ago.
	// They are a problem.
	CheckOverdue = "overdue"
	// CheckStuck finds a key of which no message has started or ended for ten minutes. Names has the topic and the key.
	// It is a problem if messages wait their turn under it, and otherwise a warning.
	CheckStuck = "stuck"
	// CheckAlarm finds a node that is short of memory or disk.
	// That is a problem.
	CheckAlarm = "alarm"
	// CheckReplicas finds queues with too few replicas online.
	// No majority is a problem. It warns if one is offline, or there are fewer than three. From
	// RabbitMQ 4.3 it warns of an inbox that no policy gives a consumer-disconnected-timeout.
	CheckReplicas = "replicas"
	// CheckVersion finds a release of RabbitMQ that is too old, or has a known fault.
	// One before 3.10 is a problem. It warns of 4.2.6 and 4.3.0, and on a cluster of any
	// before 4.2.7, and of 4.3 before 4.3.3.
	CheckVersion = "version"
)

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	// Check is one of the constants such as [CheckHeld].
	Check string `json:"check"`
	// Names lists every queue, exchange or node that it concerns.
	Names []string `json:"names,omitempty"`
	// Count is how many messages or keys it concerns, where that applies.
	Count int `json:"count,omitempty"`

	// Summary and Advice say what is wrong and what to do, for people. Their words may change.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
}

// Diagnosis is what [Client.Doctor] found.
type Diagnosis struct {
	// Healthy is true when no finding is a Problem.
	Healthy bool `json:"healthy"`
	// Version is the broker's.
	Version string `json:"version"`
	// Delays is the way that delays of up to a day take by default: "native" for one
	// hop, "rungs", or "unknown". DelaysReason says for people why it is not "native".
	Delays       string `json:"delays"`
	DelaysReason string `json:"delays_reason,omitempty"`
	// Findings has problems first.
	Findings []Finding `json:"findings"`
	// Unseen says what could not be checked, and why.
	Unseen []string `json:"unseen"`
}

// AllClear tells whether the diagnosis may be summed up as "no problems". Messages
// that are held for no known reason leave it Healthy, but are not that.
func (d Diagnosis) AllClear() bool {
	return d.Healthy && !slices.ContainsFunc(d.Findings, func(f Finding) bool { return f.Check == CheckHeld })
}

func (d *Diagnosis) add(severity Severity, check string, count int, names []string, summary, advice string) {
	d.Findings = append(d.Findings, Finding{Severity: severity, Check: check, Count: count, Names: names, Summary: summary, Advice: advice})
}

// addIfAny adds a finding about queues, unless there are none. Its summary ends with their names.
func (d *Diagnosis) addIfAny(severity Severity, check string, queues []string, summary, advice string) {
	if len(queues) > 0 {
		d.add(severity, check, 0, queues, summary+wording.Quoted(queues), advice)
	}
}

// addCount adds a finding about what one queue has, unless n is 0. Its summary starts with n and the noun.
func (d *Diagnosis) addCount(severity Severity, check, queue string, n int, noun, summary, advice string) {
	if n > 0 {
		d.add(severity, check, n, []string{queue}, wording.Counted(n, noun)+" "+summary, advice)
	}
}
