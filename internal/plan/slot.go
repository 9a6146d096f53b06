package plan

import (
	"regexp"
	"strconv"

	"github.com/rabbitmq/amqp091-go"
)

// Slots starts the name of every slot. A slot is an exchange that routes
// nothing, and stands for one place in an exchange's budget of lanes.
func (p Prefix) Slots() string { return p.Root() + "slot." }

// PlainLane is a destination's lane with no fixed delay.
func (p Prefix) PlainLane(to Destination) *Lane { return p.Lane(LaneSpec{Destination: to}) }

// Slot is slot n of the destinations that share an inbox, as a lane claims it,
// and the binding that lets it go when that lane is deleted.
//
// Only the first claim succeeds, since the broker refuses to declare an
// exchange again with another alternate exchange. Its refusal names the holder.
func (i Inbox) Slot(n int, lane *Lane) (slot, binding Object) {
	slot = i.Prefix.slot(digest(i.Label)+"."+strconv.Itoa(n), lane)
	return slot, SlotBinding(slot, lane)
}

func (p Prefix) slot(name string, lane *Lane) Object {
	holder := amqp091.Table{ArgAlternateExchange: p.Slots() + "of." + lane.ID}
	return Object{Kind: Exchange, Name: p.Slots() + name, Type: "direct", AutoDelete: true, Arguments: holder}
}

// SlotBinding keeps a slot for as long as a lane exists.
func SlotBinding(slot Object, lane *Lane) Object { return bind(slot.Name, "", lane.Name()) }

// A prefix has this many slots for busy lanes, and one destination can reach only a few of them.
const (
	busySlots               = 64
	busySlotsPerDestination = 4
)

// BusySlots lists the slots that a busy lane may claim, in the order in which to try them.
func (p Prefix) BusySlots(lane *Lane) []Object {
	first, _ := strconv.ParseUint(LaneSpec{Destination: lane.Destination}.id(), 16, 64) // An id is hexadecimal.
	slots := make([]Object, busySlotsPerDestination)
	for i := range slots {
		slots[i] = p.slot("busy."+strconv.FormatUint((first+uint64(i))%busySlots, 10), lane)
	}
	return slots
}

var slotHolder = regexp.MustCompile(`current is .*\.of\.([0-9a-f]{16})`)

// SlotHolder reads the id of a slot's lane from the broker's refusal of a claim.
// It is empty if the broker cut its text short.
func SlotHolder(refusal string) string {
	if match := slotHolder.FindStringSubmatch(refusal); match != nil {
		return match[1]
	}
	return ""
}
