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
	name := i.Prefix.Slots() + digest(i.Label) + "." + strconv.Itoa(n)
	holder := amqp091.Table{ArgAlternateExchange: i.Prefix.Slots() + "of." + lane.ID}
	return Object{Kind: Exchange, Name: name, Type: "direct", AutoDelete: true, Arguments: holder}, bind(name, "", lane.Name())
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
