package machine

import (
	"hash/maphash"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
)

// usedKeysKept is how many keys usedKeys remembers at least. It holds up to twice as many, in about 4 MB.
const usedKeysKept = 50_000

// usedKeys remembers when programs last published or cancelled the keys that they have used most
// recently. By it a migration knows that a message on another broker is outdated, even if what
// replaced it has been delivered. It is in memory only, so a successor starts with none.
type usedKeys struct {
	seed maphash.Seed
	// newer and older have a request's time by the hash of its key. When newer is full it takes older's place.
	newer, older map[uint64]int64
}

func newUsedKeys() usedKeys { return usedKeys{seed: maphash.MakeSeed(), newer: map[uint64]int64{}} }

func (u *usedKeys) add(key index.Position, made int64) {
	if len(u.newer) == usedKeysKept {
		u.older = u.newer
		u.newer = map[uint64]int64{}
	}
	hash := maphash.Comparable(u.seed, key)
	u.newer[hash] = max(u.newer[hash], made)
}

// since tells whether the key was used after a request that was made at this time, which is 0 if it is not known.
func (u *usedKeys) since(key index.Position, made int64) bool {
	hash := maphash.Comparable(u.seed, key)
	return made != 0 && max(u.newer[hash], u.older[hash]) > made
}

// recordUse is told of each request before it is applied. made is the time of its bundle's oldest request.
func (m *Machine) recordUse(item keyed.Item, made int64) {
	now := m.now.UnixMilli() // A program's clock may run ahead.
	switch item := item.(type) {
	case *keyed.Call:
		if item.Op == keyed.Cancel {
			m.used.add(keyOfCall(item), min(made, now))
		}
	case *keyed.Message:
		key := keyOf(item)
		if item.Migrated || !item.WantsKey() {
			return
		}
		if item.Op == keyed.First {
			if _, taken := m.entryAt(key); taken {
				return // It gives way to that message.
			}
		}
		m.used.add(key, min(item.Made, now))
	}
}
