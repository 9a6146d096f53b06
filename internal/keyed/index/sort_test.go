package index

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLastChangeOfEachKeyWinsHoweverAlikeTheKeysAre(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"\x00", "a", "é", "order-", "1234567", strings.Repeat("x", 40)}
	for range 200 {
		var edits []edit
		last := map[string]uint32{}
		for place := range random.Uint32N(300) {
			var key strings.Builder
			for range 1 + random.IntN(4) {
				key.WriteString(pieces[random.IntN(len(pieces))])
			}
			edits = append(edits, edit{text: key.String(), place: place, removal: true})
			last[key.String()] = place
		}
		var keys []string
		lastOfEachKey(edits, 0, func(c edit) {
			keys = append(keys, c.key())
			require.Equal(t, last[c.key()], c.place)
		})
		require.Equal(t, slices.Sorted(maps.Keys(last)), keys)
	}
}
