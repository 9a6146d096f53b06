package consume

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// ledger settles tags as a broker does, and fails on what would close a channel.
type ledger struct {
	t       *testing.T
	open    []uint64
	settled map[uint64]string
	frames  int
}

func (l *ledger) settle(tag uint64, multiple bool, how string) error {
	i := slices.Index(l.open, tag)
	require.GreaterOrEqual(l.t, i, 0, "unknown delivery tag")
	from := i
	if multiple {
		from = 0
	}
	for _, tag := range l.open[from : i+1] {
		l.settled[tag] = how
	}
	l.open = slices.Delete(l.open, from, i+1)
	l.frames++
	return nil
}

func (l *ledger) Ack(tag uint64, multiple bool) error     { return l.settle(tag, multiple, "ack") }
func (l *ledger) Nack(tag uint64, multiple, _ bool) error { return l.settle(tag, multiple, "release") }
func (l *ledger) Reject(tag uint64, _ bool) error         { return l.settle(tag, false, "reject") }

func TestBatchedAcksSettleExactlyWhatWasAskedAndSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 1))
		broker, want := &ledger{t: t, settled: map[uint64]string{}}, map[uint64]string{}
		a, inHand := newAcker(broker, 16), []uint64{}
		for tag := uint64(1); tag < 3000; tag++ {
			broker.open = append(broker.open, tag)
			inHand = append(inHand, tag)
			a.track(tag)
			for len(inHand) > random.IntN(40) {
				i := random.IntN(len(inHand)) * (random.IntN(10) / 9)
				switch done := inHand[i]; random.IntN(20) {
				case 0:
					want[done] = "reject"
					a.reject(done, true)
				case 1:
					want[done] = "release"
					require.NoError(t, broker.Nack(done, false, true))
					a.forget(done)
				default:
					want[done] = "ack"
					a.ack(done)
				}
				inHand = slices.Delete(inHand, i, i+1)
			}
			if random.IntN(100) == 0 {
				time.Sleep(ackDelay)
				synctest.Wait()
				require.Equal(t, want, broker.settled)
			}
		}
		a.close()
		require.Equal(t, want, broker.settled)
		require.Less(t, broker.frames, len(want)/2)
	})
}
