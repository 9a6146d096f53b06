package plan

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Messages wait in brokers for years in this format. If this test fails, the
// change needs a new format version beside version 2, not a new file.
func TestTheLadderOfFormatVersion2IsUnchanged(t *testing.T) {
	want, err := os.ReadFile("../../testdata/format-v2-ladder.txt")
	require.NoError(t, err)

	var text strings.Builder
	planner := NewPlanner(DefaultConfig())
	prefix := planner.Prefix
	objects := append(prefix.RegistryObjects(), prefix.Scratch(0xabc))
	objects = append(objects, prefix.ProbeObjects()...)
	for _, urgent := range []bool{false, true} {
		onRungs, err := planner.Route(90*time.Second, orders, urgent)
		require.NoError(t, err)
		oneHop := planner.OneHop(LaneSpec{Destination: orders, Wait: 90 * time.Second, Urgent: urgent})
		for _, slot := range prefix.BusySlots(oneHop.Lane()) {
			objects = append(objects, slot, SlotBinding(slot, oneHop.Lane()))
		}
		for _, route := range []Route{onRungs, oneHop} {
			for i, hop := range route.Hops() {
				route.Replace(i, planner.Shard(hop, uint8(i+1)))
				objects = append(objects, prefix.HopObjects(route.Hops()[i])...)
			}
			assert.Equal(t, route.Lane(), prefix.FindLane(route.Lane().Name(), orders, route.Lane().Wait))
			fmt.Fprintln(&text, "route", route.Key)
		}
	}
	// Version 2 also has lanes of 1 to 59 s, which a route enters from a later level, and binds lanes to the entry.
	for _, name := range []string{"seconds.0", "seconds.1"} {
		objects = append(objects, prefix.slot(name, prefix.PlainLane(orders)))
	}
	var shortened Route
	minute, _ := ParseRung("1m")
	shortened.add(Hop{Rung: minute})
	shortened.add(Hop{From: minute.Level, Lane: planner.Lane(LaneSpec{Destination: orders, Wait: 30 * time.Second})})
	shortened.writeKey()
	objects = append(objects, bind(prefix.Entry(), shortened.Lane().ID, shortened.Lane().Name()))
	fmt.Fprintln(&text, "route", shortened.Key)
	for _, o := range Unique(objects) {
		fmt.Fprintf(&text, "%s type=%s auto-delete=%t %v\n", o, o.Type, o.AutoDelete, o.Arguments)
	}
	assert.Equal(t, string(want), text.String())
}
