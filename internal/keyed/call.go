package keyed

import (
	"time"

	"github.com/millpond-go/millpond/internal/codec"
)

// The operations of a Call.
const (
	// Cancel frees a key.
	Cancel Op = 'C'
	// Lookup asks for one key's entry.
	Lookup Op = 'K'
	// Page asks for a topic's entries whose keys start with Key.
	Page Op = 'G'
	// PageAll is a Page that goes on into later topics.
	PageAll Op = 'A'
	// Count asks for the Counts.
	Count Op = 'N'

	// Identify asks for the entry of the message with this ID, even if it has lost its key.
	Identify Op = 'i'
	// CancelIf cancels the message that Identify would find.
	CancelIf Op = 'c'
	// CancelAll cancels every key that starts with Key.
	CancelAll Op = 'x'
	// Peek asks for a key's message.
	Peek Op = 'p'
	// Move makes Time the due time of a key's message.
	Move Op = 'm'
	// Fire releases a key's message now.
	Fire Op = 'f'

	// A subscriber makes these calls, on a message that takes turns. Claim asks for leave to
	// start it, Touch says that it still holds it, and Done that it is settled for good.
	Claim Op = 's'
	Touch Op = 't'
	Done  Op = 'd'
)

const (
	// GrantLasts is how long after its release, or a Claim, a message may be started.
	GrantLasts = time.Second
	// TouchEvery is how often a subscriber says which messages it holds.
	TouchEvery = 5 * time.Second
)

// MaxCopy is the size of the largest payload that a dispatcher keeps a copy of:
// a body of 16 KiB, and its headers.
const MaxCopy = 16<<10 + 2<<10

// Call is a question about keys, or a change to them that brings no message.
type Call struct {
	Op         Op
	Topic, Key string
	// From is the first key of a page, and Limit its most entries.
	From  string
	Limit int
	// ID names one message. On a Move or a Fire, 0 means whichever the key has.
	ID uint64
	// Time is the new due time of a Move or a Fire. On a Cancel it is when that was made,
	// or 0, and travels in a header of the bundle. On a subscriber's call it is the ID of the index.
	Time int64
}

// Size implements Item. A call whose result is large counts with that, so that
// the answer to a bundle is no larger than a bundle.
func (c *Call) Size() int {
	switch c.Op {
	case Page, PageAll, Count, Migrating:
		return BundleSize
	case Peek, Fetch:
		return MaxCopy
	default:
		return itemOverhead + len(c.Topic) + len(c.Key)
	}
}

// HasResult implements Item.
func (c *Call) HasResult() bool { return true }

// IsNew implements Item.
func (c *Call) IsNew() bool { return c.Op >= 'a' }

// Changes tells whether the call may change keys, and so must not be applied twice.
func (c *Call) Changes() bool {
	return c.Op == Cancel || c.Op == CancelIf || c.Op == CancelAll || c.Op == Remove || c.Op == Move || c.Op == Fire
}

func (c *Call) appendTo(b []byte) []byte {
	b = appendHead(b, c.Op, c.Topic, c.Key)
	switch {
	case c.Op == Page || c.Op == PageAll:
		return codec.AppendCount(codec.AppendText(b, c.From), c.Limit)
	case c.IsNew():
		return codec.AppendText(b, string(codec.AppendFixed(codec.AppendFixed(nil, c.ID), uint64(c.Time))))
	}
	return b
}
