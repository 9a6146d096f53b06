package millpond

import (
	"context"

	"github.com/millpond-go/millpond/internal/progress"
)

// Progress is how far long work has come.
type Progress struct {
	// Step says what is being done, such as "reading" or "requeuing".
	Step string
	// Done counts what that step has gone through, of Total. A Total of 0 is unknown.
	Done, Total int
}

// ReportProgress returns a context with which calls of [DeadLetters] and of the
// package admin tell report how far they have come. They call it on the
// caller's goroutine, and wait for it. Cancel the context to stop the work.
func ReportProgress(ctx context.Context, report func(Progress)) context.Context {
	return progress.With(ctx, func(step string, done, total int) {
		report(Progress{Step: step, Done: done, Total: total})
	})
}
