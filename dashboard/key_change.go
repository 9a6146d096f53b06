package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// keyAction is something that is done to one key, and the words for it.
type keyAction struct {
	Path, Verb, Did string
}

var (
	cancelKey = keyAction{Path: "cancel", Verb: "Cancel", Did: "Cancelled"}
	moveKey   = keyAction{Path: "move", Verb: "Move", Did: "Moved"}
	runKey    = keyAction{Path: "run", Verb: "Run", Did: "Released"}
)

func (d *Dashboard) askAboutKey(action keyAction) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := d.bounded(r.Context())
		defer cancel()
		k := keyOf(r)
		pending, err := d.admin.Find(ctx, k.scope, k.key)
		if err != nil {
			d.showKeyError(w, r, err)
			return
		}
		p := newKeyPage(r, pending)
		p.Action = action
		render(d, w, r, view{Template: "key-question", Title: action.Verb + " " + k.key, Section: scheduledSection}, p)
	}
}

// changeKey acts on the message that the question showed, and on no other.
func (d *Dashboard) changeKey(action keyAction) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		k := keyOf(r)
		k.scope.Version = r.PostFormValue("version")
		k.scope.OnlyDispatched = false // A change must not fail because the dispatcher has just gone.
		var (
			due time.Time
			err error
		)
		if k.scope.Version == "" {
			err = errors.New("this was not confirmed: use the page that shows the message")
		} else if action == moveKey {
			due, err = typedDue(r.PostFormValue("due"), r.PostFormValue("zone"))
		}
		if err != nil {
			n := badRequest(err)
			n.Links = []link{{"Back to the question", withQuery(linksFrom(r).Page("scheduled/"+action.Path), r.URL.Query())}}
			d.showNotice(w, r, scheduledSection, n)
			return
		}
		address, err := d.once(r, func(ctx context.Context) (string, error) {
			err := d.applyToKey(ctx, action, k, due)
			d.withKeys.forget()
			d.config.Logger.Info("Asked to "+action.Path+" a key", watermill.LogFields{
				"topic": k.scope.Topic, "key": k.key, "done": err == nil, "from": r.RemoteAddr, "error": errorText(err),
			})
			return k.list.after(linksFrom(r), url.Values{action.Path: {k.key}}), err
		})
		if err != nil {
			d.showKeyError(w, r, err)
			return
		}
		redirect(w, address)
	}
}

func (d *Dashboard) applyToKey(ctx context.Context, action keyAction, k keyRequest, due time.Time) (err error) {
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	var found bool
	switch action {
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
