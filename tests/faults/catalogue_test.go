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
func keyed(r run) bool      { return r.keyedRate > 0 }
func longKeyed(r run) bool  { return long(r) && keyed(r) }
func onRungs(r run) bool    { return onLadder(r) && !r.native }
func onLadder(r run) bool   { return r.pluginDir == "" }

var networkFaults = []fault{
	{"connections cut", cutConnections, 8, nil},
	{"connections refused", refuseConnections, 3, long},
	{"connections stalled", stallConnections, 4, nil},
	{"connections half-open", halfOpenConnections, 3, nil},
}

var allFaults = slices.Concat(networkFaults, []fault{
	{"broker killed", killBroker, 3, longSingle},
	{"broker down for longer than the delays", killBrokerForLong, 0, longSingle},
	{"node killed among new queues", killAmongNewQueues, 4, nil},
	{"follower killed", killFollower, 6, cluster},
	{"leader killed", killLeader, 12, cluster},
	{"rolling restart", restartInTurn, 2, cluster},
	{"partition", partition, 10, cluster},
	{"silent partition", partitionSilently, 6, cluster},
	{"memory alarm", memoryAlarm, 1, nil},
	{"disk alarm", diskAlarm, 1, long},
	{"consumer killed before its ack", killConsumer, 7, nil},
	{"publisher killed mid-call", killPublisher, 7, nil},
	{"rolling deploy", deployInTurn, 3, nil},
	{"message that crashes replicas", crashReplicas, 2, nil},
	{"slow handlers", slowHandlers, 1, nil},
	{"handler outlasts the consumer timeout", overrunHandler, 0, long},
	{"dispatcher killed", killDispatcher, 6, keyed},
	{"dispatcher frozen", freezeDispatcher, 4, longKeyed},
	{"dispatcher cut off", cutOffDispatcher, 4, longKeyed},
	{"no program for a while", stopEveryProgram, 2, longKeyed},
	{"index purged", purgeIndex, 1, longKeyed},
	{"index deleted", deleteIndex, 2, keyed},
	{"policy message-ttl with no dispatcher", expireInbox, 1, longKeyed},
	{"policy consumer-timeout", policyConsumerTimeout, 2, long},
	{"20 starters", startTogether, 0, nil},
	{"rung deleted", deleteRung, 2, onRungs},
	{"level deleted", deleteLevel, 4, onLadder},
	{"lane deleted", deleteLane, 2, nil},
	{"user's queue deleted", deleteUserQueue, 2, nil},
	{"destination full", fillDestination, 1, nil},
	{"destination has no queue", omitDestination, 1, nil},
	{"sick destinations on one exchange", sickenExchange, 2, keyed},
	{"one group of a fanout full", fillOneGroup, 1, keyed},
	{"publisher before the first subscriber", publishFirst, 1, nil},
	{"policy message-ttl", policyTTL, 2, nil},
	{"policy max-length", policyMaxLength, 2, nil},
	{"policy drop-head under the shield", policyDropHeadShielded, 1, long},
	{"policy drop-head with no shield", policyDropHead, 1, onLadder},
	{"policy expires", policyExpires, 0, long},
})

// deal returns one of each fault that suits the run, and more up to its count, shuffled.
func (r *rig) deal(from []fault) []fault {
	var hand, deck []fault
	wanted := regexp.MustCompile(*kinds)
	for _, f := range from {
		if wanted.MatchString(f.name) && (f.suits == nil || f.suits(r.run)) {
			hand = append(hand, f)
			deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for len(hand) < r.faults && len(deck) > 0 {
		hand = append(hand, pick(r, deck))
	}
	r.random.Shuffle(len(hand), func(i, j int) { hand[i], hand[j] = hand[j], hand[i] })
	return hand
}
