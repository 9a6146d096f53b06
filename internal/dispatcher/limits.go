package dispatcher

import (
	"errors"
	"time"

	"github.com/millpond-go/millpond/internal/keyed/index"
)

const (
	// These bound what Limits learns.
	shortestChunkAge = 250 * time.Millisecond
	smallestPart     = 4 << 10
)

// ErrConsumerTimeout is the cause with which a term's context ends when the broker has taken its messages back for being unacked too long.
var ErrConsumerTimeout = errors.New("the broker's consumer timeout has passed")

// Limits is how large a dispatcher's messages may be, and how long it may hold
// them. A client cannot ask the broker for either, so a term that fails over
// one lowers it for the next.
type Limits struct {
	index.Limits
}

// NewLimits returns limits that suit a broker's defaults.
func NewLimits() *Limits { return &Limits{Limits: index.DefaultLimits} }

// messageSize leaves room for an answer or a carrier that is filled to beyond it.
func (l *Limits) messageSize() int { return l.PartSize / 2 }

// learn is given the end of a term, and how long it had held its oldest chunk.
func (l *Limits) learn(err error, heldFor time.Duration) {
	switch {
	case errors.Is(err, ErrConsumerTimeout):
		l.MaxAge = max(min(l.MaxAge, heldFor)/3, shortestChunkAge)
	case errors.Is(err, ErrTooLarge):
		l.PartSize = max(l.PartSize/2, smallestPart)
	}
}

func (l *Limits) forgetTimeout() { l.MaxAge = index.DefaultLimits.MaxAge }
