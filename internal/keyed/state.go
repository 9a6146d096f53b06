package keyed

import "github.com/millpond-go/millpond/internal/codec"

// Prefetch is how many messages of its inbox a dispatcher holds unacked. It is
// part of the format: a successor must be handed all that its predecessor held
// at once, or the broker may requeue them out of order.
const Prefetch = 256

// keptReceipts covers every message that can be delivered again, with room to spare.
const keptReceipts = 2 * Prefetch

// The kinds of change in a chunk.
const (
	changeTopic   = 'T' // names the topic of the changes that follow
	changePut     = 'P'
	changeRemove  = 'D'
	changeReceipt = 'R'
)

// state is all that an index holds, and the changes to it that no chunk has yet.
type state struct {
	table table
	// receipts has, for each of the last bundles applied, a flag for each of its
	// cancels. receiptOrder lists them, oldest first.
	receipts     map[uint64]string
	receiptOrder []uint64
	receiptBytes int

	changes []byte
	// changedTopic is the topic that changes last named, if hasTopic.
	changedTopic string
	hasTopic     bool
}

func newState() *state { return &state{receipts: map[uint64]string{}} }

func (s *state) put(topic string, e entry) {
	r := e.record()
	s.table.put(topic, r)
	s.note(topic, changePut, string(r))
}

func (s *state) remove(topic, key string) {
	s.table.remove(topic, key)
	s.note(topic, changeRemove, key)
}

func (s *state) note(topic string, kind byte, text string) {
	if !s.hasTopic || s.changedTopic != topic {
		s.changes = codec.AppendText(append(s.changes, changeTopic), topic)
		s.changedTopic = topic
		s.hasTopic = true
	}
	s.changes = codec.AppendText(append(s.changes, kind), text)
}

func (s *state) addReceipt(bundle uint64, cancels string) {
	s.remember(bundle, cancels)
	s.noteReceipt(bundle)
}

func (s *state) noteReceipt(bundle uint64) {
	s.changes = codec.AppendText(codec.AppendFixed(append(s.changes, changeReceipt), bundle), s.receipts[bundle])
}

func (s *state) remember(bundle uint64, cancels string) {
	if _, known := s.receipts[bundle]; known {
		return
	}
	s.receipts[bundle] = cancels
	s.receiptOrder = append(s.receiptOrder, bundle)
	s.receiptBytes += len(cancels)
	if len(s.receiptOrder) > keptReceipts {
		s.receiptBytes -= len(s.receipts[s.receiptOrder[0]])
		delete(s.receipts, s.receiptOrder[0])
		s.receiptOrder = s.receiptOrder[1:]
	}
}

// bytes is about the size of a snapshot.
func (s *state) bytes() int {
	const perReceipt = 10
	return s.table.bytes + s.receiptBytes + perReceipt*len(s.receiptOrder)
}

// takeChanges returns the changes since it was last called. They name their own
// topics, so those of several calls can be joined.
func (s *state) takeChanges() []byte {
	changes := s.changes
	s.changes = nil
	s.changedTopic = ""
	s.hasTopic = false
	return changes
}
