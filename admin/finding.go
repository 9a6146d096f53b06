package admin

import "slices"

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
	CheckPrefix = "prefix"
	// CheckMissing finds objects that something depends on.
	CheckMissing = "missing"
	// CheckMismatch finds a queue or exchange with settings that do not fit.
	CheckMismatch = "mismatch"
	// CheckPolicy finds a policy that endangers messages. Names has the policy, then its queues.
	CheckPolicy = "policy"
	// CheckHeld finds messages that a queue cannot pass on.
	CheckHeld = "held"
	// CheckParked finds messages whose next hop was missing.
	CheckParked = "parked"
	// CheckBacklog finds messages in queues that have no consumer.
	CheckBacklog = "backlog"
	// CheckDispatcher finds an inbox that nobody serves, and what dispatchers could not read.
	CheckDispatcher = "dispatcher"
	// CheckOverdue finds keys that were due more than a minute ago.
	CheckOverdue = "overdue"
	// CheckStuck finds a key of which no message has started or ended for ten minutes. Names has the topic and the key.
	CheckStuck = "stuck"
	// CheckAlarm finds a node that is short of memory or disk.
	CheckAlarm = "alarm"
	// CheckReplicas finds queues with too few replicas online.
	CheckReplicas = "replicas"
	// CheckVersion finds a release of RabbitMQ that is too old, or has a known fault.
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
