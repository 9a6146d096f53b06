package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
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

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	// Check is "missing", "mismatch", "policy", "held", "parked", "alarm",
	// "replicas" or "version".
	Check   string `json:"check"`
	Summary string `json:"summary"`
	// Advice says what to do.
	Advice string `json:"advice"`
}

// Diagnosis is what [Client.Doctor] found.
type Diagnosis struct {
	// Healthy is true when no finding is a Problem.
	Healthy bool `json:"healthy"`
	// Version is the broker's.
	Version string `json:"version"`
	// Findings has problems first.
	Findings []Finding `json:"findings"`
	// Unseen says what could not be checked, and why.
	Unseen []string `json:"unseen"`
}

func (d *Diagnosis) add(severity Severity, check, summary, advice string) {
	d.Findings = append(d.Findings, Finding{Severity: severity, Check: check, Summary: summary, Advice: advice})
}

// Doctor checks the ladder and the broker, and changes nothing. It also looks
// for all that the given programs can need, which matters for those that may
// not declare.
func (c *Client) Doctor(ctx context.Context, programs ...Program) (Diagnosis, error) {
	s, wanted, err := c.inspect(ctx, programs)
	if err != nil {
		return Diagnosis{}, fmt.Errorf("doctor: %w", err)
	}
	d := Diagnosis{
		Version: s.link.Version(), Findings: []Finding{},
		Unseen: s.unseen("lanes, bindings, held messages, policies, alarms and replicas"),
	}
	d.checkVersion()
	if err := d.checkObjects(ctx, s, wanted); err != nil {
		return Diagnosis{}, fmt.Errorf("doctor: %w", err)
	}
	d.checkParked(s)
	if s.blind == nil {
		d.checkHeld(s)
		d.checkPolicies(s, c.api.policies(ctx))
		d.checkCluster(s, c.api.client(ctx))
	}
	if ctx.Err() != nil {
		return Diagnosis{}, context.Cause(ctx)
	}
	slices.SortStableFunc(d.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	d.Healthy = len(d.Findings) == 0 || d.Findings[0].Severity != Problem
	return d, nil
}

func (d *Diagnosis) checkObjects(ctx context.Context, s *survey, wanted []plan.Object) error {
	const replace = "Programs cannot declare it. Once it is empty, delete it and run `millpond repair`."
	var missing []string
	for _, o := range wanted {
		if s.lacks(o) {
			missing = append(missing, o.String())
		}
		difference, err := s.mismatch(ctx, o)
		if err != nil {
			return err
		}
		if difference == "" {
			continue
		}
		advice := replace
		if !s.owns(o.Name) {
			advice = "Describe the program as it is configured, or make its Config match the broker."
		}
		d.add(Problem, "mismatch", o.String()+" has other settings: "+difference, advice)
	}
	for _, l := range s.lanes() {
		if l.planned == nil {
			d.add(Problem, "mismatch", "lane "+plan.Quote(l.Name)+" has settings that do not belong to its name", replace)
		}
	}
	if len(missing) > 0 {
		d.add(Problem, "missing", "missing: "+some(missing), "Run `millpond repair`, with the same flags.")
	}
	return nil
}

func (d *Diagnosis) checkParked(s *survey) {
	if n := s.parked(); n > 0 {
		d.add(Problem, "parked", wording.Counted(n, "message")+" parked for want of a rung, lane or binding",
			"Run `millpond repair`, which schedules them for their original due time.")
	}
	if q := s.queues[plan.DeadName(s.prefix.Parked())]; q != nil && q.MessagesReady > 0 {
		d.add(Warning, "parked", wording.Counted(q.MessagesReady, "parked message")+" named no destination",
			"Something other than millpond publishes to the ladder. See `millpond dead list "+s.prefix.Parked()+"`.")
	}
}

// checkHeld takes a held message for a problem only where it can name the
// cause, because every message on the move is held for an instant.
func (d *Diagnosis) checkHeld(s *survey) {
	const release = " The broker tries again every 180 s, or at once after `millpond repair --release`."
	for _, l := range s.lanes() {
		held := wording.Counted(l.Held, "message") + " held for " + l.destination()
		switch {
		case l.Held == 0:
		case s.gone(l):
			d.add(Problem, "held", held+", which does not exist",
				"Declare it, or discard them with `millpond topology remove --prune --force`."+release)
		case s.unbound(l):
			d.add(Problem, "held", held+", to which no queue is bound", "Start its subscriber, or bind a queue."+release)
		default:
			d.add(Warning, "held", held, "If this lasts, a queue there is full or on a node that is down."+release)
		}
	}
	for _, rung := range allRungs() {
		if q := s.queues[s.prefix.Rung(rung)]; q != nil && q.Held > 0 {
			d.add(Warning, "held", wording.Counted(q.Held, "message")+" held in rung "+rung.String(),
				"If this lasts, the level below is missing, or the next queue is full or unavailable."+release)
		}
	}
}

// some names the first few items, and counts the rest.
func some(items []string) string {
	const few = 4
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:few-1], ", "), len(items)-few+1)
}
