package transport

import (
	"context"
	"errors"
	"slices"
)

// Offer sends messages once, and returns the fate of each. If the broker closes
// the channel, or does not answer for all in time, it returns the reason too.
// With any other error it returns no fates.
func (l *Link) Offer(ctx context.Context, messages []Message) ([]Fate, error) {
	w := l.newWaiter(ctx)
	defer w.stop()
	c, err := l.borrow(w, offering)
	if err != nil {
		return nil, l.explain(err)
	}
	fates, err := l.offerOn(w, messages, c)
	l.giveBack(c, err == nil && c.usable())
	return fates, l.explain(err)
}

func (l *Link) offerOn(w *waiter, messages []Message, c *channel) ([]Fate, error) {
	all, err := l.publish(w, messages, c)
	if all == nil || err != nil && !errors.Is(err, ErrTimeout) {
		return nil, err
	}
	fates := make([]Fate, len(messages))
	var answers answerReader
	for i, s := range all {
		fates[i] = answers.fate(s, &messages[i])
	}
	if err != nil || !slices.Contains(fates, Unanswered) {
		return fates, err
	}
	if err := w.wait(c.done); err != nil {
		return nil, err
	}
	if !isChannelError(c.reason) {
		return nil, c.reason
	}
	return fates, c.reason
}
