package ladder

import (
	"context"
	"fmt"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// provide brings objects as far as declared.
func (d *declarations) provide(ctx context.Context, k *known, objects []plan.Object) error {
	for _, o := range objects {
		// Callers that need the same object share one request, which none of them can cancel.
		request := d.requests.DoChan(fmt.Sprintf("%p %s", k, o), func() (any, error) {
			return nil, d.provideOne(context.WithoutCancel(ctx), k, o)
		})
		select {
		case result := <-request:
			if result.Err != nil {
				return result.Err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (d *declarations) provideOne(ctx context.Context, k *known, o plan.Object) error {
	id := o.String()
	d.mu.RLock()
	state := k.objects[id]
	usedBefore := d.usedOnce[id]
	d.mu.RUnlock()
	if state != unknown {
		return nil
	}
	// After a reconnect nearly every queue is as this program left it.
	state = listed
	if !usedBefore || !o.IsQuorumQueue() || declare.Verify(ctx, k.link, o) != nil {
		if err := d.config.declareOrVerify(ctx, k.link, o); err != nil {
			return err
		}
		state = saved
		if !d.config.WithoutDeclare && declare.MayBeUnsaved(ctx, k.link, o) {
			state = declared
		}
	}
	if o.IsQuorumQueue() {
		if err := d.checkLeader(ctx, k, o.Name); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	k.objects[id] = max(k.objects[id], state)
	return nil
}

func (c Config) declareOrVerify(ctx context.Context, link *transport.Link, o plan.Object) error {
	if c.WithoutDeclare {
		return declare.Verify(ctx, link, o)
	}
	return declare.Unsaved(ctx, link, o)
}
