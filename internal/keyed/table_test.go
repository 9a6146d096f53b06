package keyed

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOverdueKeysAreCountedExactlyWhateverChangedSinceTheLastCount(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var keys table
	model := map[string]int64{}
	for now := range int64(5000) {
		key := strconv.Itoa(random.IntN(8))
		if random.IntN(3) == 0 {
			keys.remove("t", key)
			delete(model, key)
		} else {
			model[key] = now - 5 + random.Int64N(100)
			keys.put("t", entry{key: key, current: ticket{due: model[key]}}.record())
		}
		want := 0
		for _, due := range model {
			if due < now {
				want++
			}
		}
		require.Equal(t, want, keys.dueBefore(now))
	}
}
