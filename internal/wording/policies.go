package wording

import (
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// Danger is what a policy does to a queue.
type Danger string

// The dangers to a rung or a lane, and to a queue that is read and put back.
const (
	Expires       Danger = "expires deletes a queue with the messages that wait in it"
	Hurries       Danger = "message-ttl delivers early"
	DropsAtLength Danger = "a length limit with drop-head delivers early and loses messages"
	Jams          Danger = "a length limit refuses messages and jams the rung above"
	AtMostOnce    Danger = "drop-head turns at-least-once dead-lettering off, which loses held messages"
	Parks         Danger = "dead-letter-routing-key parks every message"
	Hides         Danger = "delayed-retry-type hides messages for a while each time that they are read"
)

// Drops is the danger of a policy's key to a queue that keeps messages.
func Drops(key string) Danger { return Danger(key + " drops or refuses messages that are kept there") }

// Policy is a policy that endangers some queues.
type Policy struct {
	Name     string
	Operator bool
	Dangers  []Danger
	Queues   []string
	// DeadLetters says that the queues are those of dead letters, which no shield covers.
	DeadLetters bool
	// FutureRungs says that it will apply to rungs once they are declared.
	FutureRungs bool
}

// Finding words the policy.
func (p Policy) Finding() Finding {
	name := "policy " + plan.Quote(p.Name)
	advice := "Run `millpond repair --shield`, or narrow the policy's pattern."
	if p.Operator {
		name = "operator " + name
		advice = "No other policy overrides an operator policy: narrow its pattern."
	}
	if p.DeadLetters {
		advice = "Unless that is meant for dead letters, keep the policy's pattern off names that end in .dead."
	}
	var dangers, affected []string
	for _, danger := range p.Dangers {
		dangers = append(dangers, string(danger))
	}
	if len(p.Queues) > 0 {
		affected = append(affected, Quoted(p.Queues))
	}
	if p.FutureRungs {
		affected = append(affected, "rungs yet to be declared")
	}
	return Finding{name + ": " + strings.Join(dangers, "; ") + ". It applies to " + strings.Join(affected, ", and to "), advice}
}
