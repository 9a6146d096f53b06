package plan

import (
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Hop is the move from a level's exchange into a rung or, at the end of a
// route, into the lane. Hops are comparable, so they serve as cache keys.
type Hop struct {
	From Level
	Rung Rung
	Lane *Lane
}

// Word is what names the hop's queue in a routing key.
func (h Hop) Word() string {
	if h.Lane != nil {
		return h.Lane.ID
	}
	return h.Rung.String()
}

// Shard is the shard that the hop enters.
func (h Hop) Shard() uint8 {
	if h.Lane != nil {
		return h.Lane.Shard
	}
	return h.Rung.Shard
}

// Queue names the queue that a hop enters.
func (p Prefix) Queue(hop Hop) string {
	if hop.Lane != nil {
		return hop.Lane.Name()
	}
	return p.Rung(hop.Rung)
}

// Route is the way of one message.
type Route struct {
	// Exchange and Key are what the message is published with.
	Exchange, Key string
	// Total is the delay after rounding. It is zero if the message itself says how long it waits.
	Total time.Duration

	hops  [levelCount]Hop
	count uint8
	// lastWord is an extra word of the key, for the exchange behind the lane.
	lastWord string
}

// Hops lists the route's hops in order. The last one enters the lane.
func (r *Route) Hops() []Hop { return r.hops[:r.count] }

// Lane is the route's last queue.
func (r *Route) Lane() *Lane { return r.hops[r.count-1].Lane }

// Replace changes a hop for one into another shard of the same queue.
func (r *Route) Replace(i int, hop Hop) {
	if r.hops[i] != hop {
		r.hops[i] = hop
		r.writeKey()
	}
}

func (r *Route) add(hop Hop) {
	r.hops[r.count] = hop
	r.count++
}

// writeKey sets the routing key. Each level reads one word of it, which names
// the next queue, so a message is routed once per hop.
func (r *Route) writeKey() {
	var (
		byWord [levelCount]*Hop
		words  int
		buffer [192]byte
	)
	for i := range r.Hops() {
		word := levels[r.hops[i].From].word
		byWord[word] = &r.hops[i]
		words = max(words, word+1)
	}
	key := buffer[:0]
	for _, hop := range byWord[:words] {
		switch {
		case hop == nil:
			key = append(key, '_')
		case hop.Lane != nil:
			key = append(key, hop.Lane.ID...)
		default:
			key = hop.Rung.appendLabel(key)
		}
		key = append(key, '.')
	}
	if r.lastWord == "" {
		key = key[:len(key)-1]
	}
	r.Key = string(append(key, r.lastWord...))
}

// RungHops reads the hops into rungs back from a routing key.
func RungHops(key string) []Hop {
	var hops []Hop
	words := strings.Split(key, ".")
	for from := Start; levels[from].word < len(words); {
		rung, found := ParseRung(words[levels[from].word])
		if !found || rung.Level <= from {
			break
		}
		hops = append(hops, Hop{From: from, Rung: rung})
		from = rung.Level
	}
	return hops
}

// LaneHop reads the last hop back from a routing key. It returns false if that enters another lane.
func LaneHop(key string, lane *Lane) (Hop, bool) {
	hop := Hop{From: Start, Lane: lane}
	if rungs := RungHops(key); len(rungs) > 0 {
		hop.From = rungs[len(rungs)-1].Rung.Level
	}
	return hop, slices.Contains(strings.Split(key, "."), lane.ID)
}

// ParkedObjects is the parked queue with its exchange.
func (p Prefix) ParkedObjects() []Object {
	return []Object{
		{Kind: Queue, Name: p.Parked(), Arguments: storing()},
		{Kind: Exchange, Name: p.Parked(), Type: "fanout"},
		bind(p.Parked(), "", p.Parked()),
	}
}

// LevelExchange is a level's exchange.
func (p Prefix) LevelExchange(l Level) Object {
	return Object{Kind: Exchange, Name: p.Level(l), Type: "topic", Arguments: amqp091.Table{ArgAlternateExchange: p.Parked()}}
}

// entryExchange passes everything on to the first level. Publishing to that
// topic exchange itself would cost a permission look-up for each new key.
func (p Prefix) entryExchange() Object {
	return Object{Kind: Exchange, Name: p.Entry(), Type: "direct", Arguments: amqp091.Table{ArgAlternateExchange: p.Level(Start)}}
}

// HopObjects is everything that a hop needs, each object after those it leads
// to, so that no message enters a half-built route.
func (p Prefix) HopObjects(hop Hop) []Object {
	objects := append(p.ParkedObjects(), p.LevelExchange(hop.From))
	if hop.Lane != nil {
		objects = append(objects, hop.Lane.Objects...)
	} else {
		arguments := AtLeastOnce(waitingArguments(hop.Rung.Wait(), p.Level(hop.Rung.Level)))
		objects = append(objects, p.LevelExchange(hop.Rung.Level), Object{Kind: Queue, Name: p.Rung(hop.Rung), Arguments: arguments})
	}
	if hop.Lane != nil && hop.Lane.entersNatively() {
		return append(objects, p.NativeExchange(), bind(p.NativeExchange().Name, hop.Lane.ID, hop.Lane.Name()))
	}
	objects = append(objects, bind(p.Level(hop.From), strings.Repeat("*.", levels[hop.From].word)+hop.Word()+".#", p.Queue(hop)))
	if hop.From == Start {
		objects = append(objects, p.entryExchange())
	}
	return objects
}
