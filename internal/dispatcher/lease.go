package dispatcher

import "time"

// leaseLasts is how long a dispatcher trusts that no other has been elected. After
// a partition the broker can elect a deposed one again, and tells it nothing.
const leaseLasts = 2 * time.Second

// lease keeps a dispatcher from acting on keys that another has changed since.
// Every chunk that comes back from the index renews it.
type lease struct {
	// from is a time at which no other dispatcher had read the index.
	from time.Time
	// needsChunk asks the next flush for a chunk even if nothing has changed. renewing is set from
	// then until a chunk is committed.
	needsChunk, renewing bool
	// justRenewed lets one input through even if the renewal took longer than the lease lasts.
	justRenewed bool
}

// holds tells whether an input may be applied now. If not, it starts a renewal.
func (l *lease) holds(now time.Time) bool {
	if l.justRenewed || now.Sub(l.from) < leaseLasts {
		l.justRenewed = false
		return true
	}
	l.needsChunk = l.needsChunk || !l.renewing
	l.renewing = true
	return false
}

func (l *lease) chunkFlushed() { l.needsChunk = false }

// renew is told of each chunk that has come back, and when its writing began.
func (l *lease) renew(from time.Time) {
	l.from = from
	l.justRenewed = l.renewing
	l.renewing = false
}
