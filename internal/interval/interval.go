// Package interval lets a test shorten the pauses between rounds of background
// work, so that it sees several rounds in a few seconds. Programs cannot.
package interval

import (
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
)

// divisors holds a time.Duration for each plan.Prefix that is shortened. Every
// test has a prefix of its own, so the tests beside it keep the usual pauses.
var divisors sync.Map

// Of returns how long the clients under a prefix pause, where programs pause for usual.
func Of(prefix plan.Prefix, usual time.Duration) time.Duration {
	divisor, shortened := divisors.Load(prefix)
	if !shortened {
		return usual
	}
	return usual / divisor.(time.Duration)
}

// Shorten divides the pauses that begin under a prefix from now on.
func Shorten(prefix plan.Prefix, divisor int) {
	divisors.Store(prefix, time.Duration(divisor))
}
