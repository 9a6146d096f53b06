// Package progress carries, in a context, the function that long work reports to.
// That is called on the goroutine that reports. With no function, reporting does nothing.
package progress

import "context"

// Func is told what is being done and how far it has come. A total of 0 is unknown.
type Func func(step string, done, total int)

type key struct{}

// With returns a context whose work reports to report.
func With(ctx context.Context, report Func) context.Context {
	return context.WithValue(ctx, key{}, report)
}

// Report calls the context's function, if it has one.
func Report(ctx context.Context, step string, done, total int) {
	if report, set := ctx.Value(key{}).(Func); set {
		report(step, done, total)
	}
}
