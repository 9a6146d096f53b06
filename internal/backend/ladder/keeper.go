package ladder

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// levelCheckEvery spaces out the checks of the levels that follow a publish.
	levelCheckEvery = 250 * time.Millisecond
	// Sweeps come between these two intervals, further apart with more objects.
	shortestSweep  = 15 * time.Second
	longestSweep   = time.Minute
	sweepPerObject = 100 * time.Millisecond
)

func (c Config) sweepPause(objects int) time.Duration {
	return interval.Of(c.Prefix, min(max(time.Duration(objects)*sweepPerObject, shortestSweep), longestSweep))
}

// noteUse has the keeper check the levels of routes that messages have just taken.
func (l *Ladder) noteUse(routes []plan.Route) {
	var levels uint32
	for i := range routes {
		for _, hop := range routes[i].Hops() {
			levels |= 1 << hop.From
		}
	}
	l.usedLevels.Or(levels)
	l.startUpkeep()
	select {
	case l.used <- struct{}{}:
	default:
	}
}

// keep restores what parking cannot reveal. A rung whose level is gone parks
// nothing: it holds its messages.
func (l *Ladder) keep() {
	sweep := time.NewTimer(l.config.sweepPause(0))
	defer sweep.Stop()
	for {
		var work func(*transport.Link) error
		select {
		case <-l.open.Done():
			return
		case <-l.used:
			work = l.checkLevels
		case <-sweep.C:
			sweep.Reset(l.config.sweepPause(len(l.objects.inUse())))
			work = l.sweep
		}
		link, err := l.conn.Await(l.open)
		if err != nil {
			return
		}
		l.config.report(l.open, "keep the ladder's queues and exchanges up", "", work(link))
		transport.Sleep(l.open, levelCheckEvery)
	}
}

func (l *Ladder) checkLevels(link *transport.Link) error {
	levels := l.usedLevels.Swap(0)
	for level := plan.Start; levels>>level != 0; level++ {
		if levels>>level&1 == 0 {
			continue
		}
		err := declare.Verify(l.open, link, l.Prefix.LevelExchange(level))
		if errors.Is(err, transport.ErrMissing) && l.MayDeclare() {
			return l.restore(link)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweep renews first, which needs no more than the side connection during an alarm.
func (l *Ladder) sweep(link *transport.Link) error {
	l.registry.renewUnlisted(l.open, link)
	l.objects.recheckLeaders(l.open, link)
	return l.restore(link)
}

// restore declares what is missing of the objects in use, and goes on past a
// refusal. It leaves dead-letter queues deleted until they are next needed.
func (l *Ladder) restore(link *transport.Link) error {
	inUse := slices.DeleteFunc(l.objects.inUse(), func(o plan.Object) bool { return plan.IsDead(o.Name) })
	ends, bindings := plan.SplitBindings(inUse)
	var refusal error
	for _, o := range append(ends, bindings...) {
		err := l.restoreOne(link, o)
		if err != nil && !isRefusal(err) {
			return err
		}
		refusal = cmp.Or(refusal, err)
	}
	return refusal
}

func (l *Ladder) restoreOne(link *transport.Link, o plan.Object) error {
	if o.Kind == plan.Binding {
		return l.config.declareOrVerify(l.open, link, o)
	}
	err := declare.Verify(l.open, link, o)
	if !errors.Is(err, transport.ErrMissing) || !l.MayDeclare() {
		return err
	}
	l.objects.forget([]plan.Object{o})
	return l.objects.ensure(l.open, link, nil, []plan.Object{o})
}
