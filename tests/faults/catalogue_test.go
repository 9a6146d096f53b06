package faults

import (
	"regexp"
	"slices"
)

// fault is something that goes wrong. cause returns once it is over.
type fault struct {
	name  string
	cause func(*rig)
	// weight is the fault's share of the draws that follow one of each kind.
	weight int
	// suits is nil for a fault that suits every run.
	suits func(run) bool
}

func single(r run) bool     { return r.nodes == 1 }
func cluster(r run) bool    { return r.nodes > 1 }
func long(r run) bool       { return !r.brief }
func longSingle(r run) bool { return long(r) && single(r) }
func onLadder(r run) bool   { return r.pluginDir == "" }

var dropHead = fault{"policy max-length with drop-head", policyDropHead, 1, long}

var networkFaults = []fault{
	{"connections cut", cutConnections, 8, nil},
	{"connections refused", refuseConnections, 3, long},
	{"connections stalled", stallConnections, 4, nil},
	{"connections half-open", halfOpenConnections, 3, nil},
}

var allFaults = slices.Concat(networkFaults, []fault{
	{"broker killed", killBroker, 3, single},
	{"broker down for longer than the delays", killBrokerForLong, 0, longSingle},
	{"follower killed", killFollower, 10, cluster},
	{"leader killed", killLeader, 20, cluster},
	{"rolling restart", restartInTurn, 2, cluster},
	{"memory alarm", memoryAlarm, 1, nil},
	{"disk alarm", diskAlarm, 1, long},
	{"consumer killed before its ack", killConsumer, 7, nil},
	{"publisher killed mid-call", killPublisher, 7, nil},
	{"20 starters", startTogether, 0, nil},
	{"rung deleted", deleteRung, 2, onLadder},
	{"level deleted", deleteLevel, 4, onLadder},
	{"lane deleted", deleteLane, 2, nil},
	{"user's queue deleted", deleteUserQueue, 2, nil},
	{"destination full", fillDestination, 1, nil},
	{"destination has no queue", omitDestination, 1, nil},
	{"policy message-ttl", policyTTL, 2, nil},
	{"policy max-length", policyMaxLength, 2, nil},
	dropHead,
	{"policy expires", policyExpires, 0, long},
})

// deal returns one of each fault that suits the run, and more up to its count, shuffled.
func (r *rig) deal(from []fault) []fault {
	var hand, deck []fault
	wanted := regexp.MustCompile(*kinds)
	for _, f := range from {
		if wanted.MatchString(f.name) && (f.suits == nil || f.suits(r.run)) {
			hand, deck = append(hand, f), append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for len(hand) < r.faults && len(deck) > 0 {
		hand = append(hand, pick(r, deck))
	}
	r.random.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
	return hand
}
