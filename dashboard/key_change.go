package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// changeKey acts on the message that the question showed, and on no other.
func (d *Dashboard) changeKey(r *request, k keyRequest, a action) (err error) {
	k.scope.Version = r.PostFormValue("version")
	var due time.Time
	if k.scope.Version == "" {
		err = errors.New("this was not confirmed: use the page that shows the message")
	} else if a == moveKey {
		due, err = typedDue(r.PostFormValue("due"), r.PostFormValue("zone"))
	}
	if err != nil {
		return badRequest(err, link{"Back to the question", withQuery(r.to.Page("scheduled/"+a.Path), r.query)})
	}
	return d.once(r, func(ctx context.Context) (string, error) {
		err := d.applyToKey(ctx, a, k, due)
		d.fullStatus.invalidate()
		d.config.Logger.Info("Asked to "+a.Path+" a key", watermill.LogFields{
			"topic": k.scope.Topic, "key": k.key, "done": err == nil, "from": r.RemoteAddr, "error": wording.ErrorText(err),
		})
		return afterChange(r, k.list, url.Values{a.Path: {k.key}}), err
	})
}

// applyToKey carries an action out. It stands in for a dispatcher that has gone since the question.
func (d *Dashboard) applyToKey(ctx context.Context, a action, k keyRequest, due time.Time) (err error) {
	ctx, cancel := d.withTimeout(ctx)
	defer cancel()
	var found bool
	switch a {
	case cancelKey:
		found, err = d.admin.Cancel(ctx, k.scope, k.key)
	case moveKey:
		found, err = d.admin.Move(ctx, k.scope, k.key, due)
	case runKey:
		found, err = d.admin.Fire(ctx, k.scope, k.key)
	}
	if err == nil && !found {
		return schedule.ErrNotFound
	}
	return err
}

// typedDue reads a length of time from now, or a date in the named zone.
func typedDue(text, zoneName string) (time.Time, error) {
	text = strings.TrimSpace(text)
	if wait, err := wording.ParseDuration(strings.TrimPrefix(strings.ToLower(text), "in ")); err == nil && wait > 0 {
		return time.Now().Add(wait), nil
	}
	zone, err := time.LoadLocation(cmp.Or(strings.TrimSpace(zoneName), "UTC"))
	if err != nil {
		return time.Time{}, fmt.Errorf("%w: use a name such as Europe/Berlin", err)
	}
	due, err := wording.ParseTime(text, time.Now().In(zone))
	if err == nil && due.Before(time.Now()) {
		err = fmt.Errorf("%s is in the past: to deliver the message at once, use Run now", due.Format(time.RFC3339))
	}
	return due, err
}
