package plan

import (
	"strconv"

	"github.com/rabbitmq/amqp091-go"
)

// Slots starts the name of every slot. A slot is an exchange that routes
// nothing, and stands for one place in an exchange's budget of lanes.
func (p Prefix) Slots() string { return p.Root() + "slot." }

// PlainLane is a destination's lane with no fixed delay.
func (p Prefix) PlainLane(to Destination) *Lane { return p.Lane(LaneSpec{Destination: to}) }

// Slot is slot n of the destinations that share an inbox, as a lane claims it.
func (i Inbox) Slot(n int, lane *Lane) Object {
	return i.Prefix.slot(digest(i.Label)+"."+strconv.Itoa(n), lane)
}

// slot names its lane in an argument. Only the first lane's claim succeeds, since
// the broker refuses to declare an exchange again with another alternate exchange.
func (p Prefix) slot(name string, lane *Lane) Object {
	holder := amqp091.Table{ArgAlternateExchange: p.Slots() + "of." + lane.ID}
	return Object{Kind: Exchange, Name: p.Slots() + name, Type: "direct", AutoDelete: true, Arguments: holder}
}

// SlotBinding keeps a slot for as long as a lane exists.
func SlotBinding(slot Object, lane *Lane) Object { return bind(slot.Name, "", lane.Name()) }

// LaneDirectory is the exchange to which the ids of budgeted lanes are bound.
func (p Prefix) LaneDirectory() Object {
	return Object{Kind: Exchange, Name: p.Slots() + "lanes", Type: "direct"}
}

// DirectoryEntry says that a lane exists, or once did. It leads to the probe,
// which is full, so a message with the lane's id is routed and goes no further.
func (p Prefix) DirectoryEntry(lane *Lane) Object {
	return bind(p.LaneDirectory().Name, lane.ID, p.Probe())
}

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
