package machine

import "sync/atomic"

const (
	// DefaultCopyBytes is how much memory a client gives to copies, unless an option says otherwise.
	DefaultCopyBytes = 64 << 20
	// restingBytes is how much it gives to deliveries that rest.
	restingBytes = 48 << 20
)

// Memory bounds the payloads that all dispatchers of one client keep. It is safe for concurrent use.
type Memory struct {
	copies, resting budget
}

// NewMemory returns a Memory with this much room for copies.
func NewMemory(copyBytes int) *Memory {
	return &Memory{copies: budget{limit: int64(copyBytes)}, resting: budget{limit: restingBytes}}
}

// budget counts bytes against a limit.
type budget struct {
	limit int64
	used  atomic.Int64
}

// take counts n more bytes and returns true, unless that would leave less than spare free.
func (b *budget) take(n int, spare int64) bool {
	if b.used.Add(int64(n))+spare > b.limit {
		b.give(n)
		return false
	}
	return true
}

func (b *budget) give(n int) { b.used.Add(-int64(n)) }
