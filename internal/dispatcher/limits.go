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

// messageSize is the size up to which answers and carriers are filled. It is half of what the
// broker is thought to take, since their last item may go beyond it.
func (l *Limits) messageSize() int { return l.PartSize / 2 }

// learn lowers the limit that ended a term with err, if one did. heldFor is how long the term had
// kept its oldest chunk unacked.
func (l *Limits) learn(err error, heldFor time.Duration) {
	switch {
	case errors.Is(err, ErrConsumerTimeout):
		l.MaxAge = max(min(l.MaxAge, heldFor)/3, shortestChunkAge)
	case errors.Is(err, ErrTooLarge):
		l.PartSize = max(l.PartSize/2, smallestPart)
	}
}

func (l *Limits) forgetTimeout() { l.MaxAge = index.DefaultLimits.MaxAge }
