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

// account is one machine's part of a budget. It counts what that has taken, so that Close can give it back.
type account struct {
	*budget
	bytes int
}

// take counts n more bytes and returns true, unless that would leave less than spare free.
func (a *account) take(n int, spare int64) bool {
	a.bytes += n
	if a.used.Add(int64(n))+spare > a.limit {
		a.give(n)
		return false
	}
	return true
}

func (a *account) give(n int) {
	a.bytes -= n
	a.used.Add(-int64(n))
}
