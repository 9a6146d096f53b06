package plan

import (
	"strings"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Hop is the move from a level's exchange into a rung or, at the end of a
// route, into the lane. Hops are comparable, so they serve as cache keys.
type Hop struct {
	From Level
	Rung Rung
	Lane *Lane
	// Plugin marks a hop that the plugin's exchange precedes.
	Plugin bool
}

// Route is the way of one message.
type Route struct {
	// Exchange and Key are what the message is published with.
	Exchange, Key string
	// Total is the delay after rounding.
	Total time.Duration
	// XDelay is the x-delay header in ms, on a route through the plugin.
	XDelay int64

	hops  [levelCount]Hop
	count uint8
}

// Hops lists the route's hops in order. The last one enters the lane.
func (r *Route) Hops() []Hop { return r.hops[:r.count] }

func (r *Route) add(hop Hop) {
	r.hops[r.count] = hop
	r.count++
}

// spell writes the routing key. Each level reads one word of it, which names
// the next queue, so a message is routed once per hop. last is an extra word
// for the exchange behind the lane.
func (r *Route) spell(last string) {
	var (
		byWord [levelCount]*Hop
		words  int
		buffer [192]byte
	)
	for i := range r.Hops() {
		word := levels[r.hops[i].From].word
		byWord[word], words = &r.hops[i], max(words, word+1)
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
	if last == "" {
		key = key[:len(key)-1]
	}
	r.Key = string(append(key, last...))
}

// RungHops reads the hops into rungs back from a routing key.
func RungHops(key string) []Hop {
	var hops []Hop
	words := strings.Split(key, ".")
	for from := Start; levels[from].word < len(words); {
		rung, found := rungsByLabel()[words[levels[from].word]]
		if !found || rung.Level <= from {
			break
		}
		hops, from = append(hops, Hop{From: from, Rung: rung}), rung.Level
	}
	return hops
}

var rungsByLabel = sync.OnceValue(func() map[string]Rung {
	byLabel := map[string]Rung{}
	for _, rung := range AllRungs() {
		byLabel[rung.String()] = rung
	}
	return byLabel
})

// ParkedObjects is the parked queue with its exchange.
func (p Prefix) ParkedObjects() []Object {
	return []Object{
		{Kind: Queue, Name: p.Parked(), Arguments: storing()},
		{Kind: Exchange, Name: p.Parked(), Type: "fanout"},
		bind(p.Parked(), "", p.Parked()),
	}
}

func (p Prefix) levelExchange(l Level) Object {
	return Object{Kind: Exchange, Name: p.Level(l), Type: "topic", Arguments: amqp091.Table{ArgAlternateExchange: p.Parked()}}
}

// PluginType is the exchange type of the delayed-message plugin.
const PluginType = "x-delayed-message"

// DelayedExchange is the plugin backend's exchange. It has no alternate
// exchange, which would get every message at once.
func (p Prefix) DelayedExchange() Object {
	return Object{Kind: Exchange, Name: p.Delayed(), Type: PluginType, Arguments: amqp091.Table{"x-delayed-type": "fanout"}}
}

// HopObjects is everything that a hop needs, each object after those it leads
// to, so that no message enters a half-built route.
func (p Prefix) HopObjects(hop Hop) []Object {
	objects := append(p.ParkedObjects(), p.levelExchange(hop.From))
	var word, queue string
	if hop.Lane != nil {
		word, queue = hop.Lane.ID, hop.Lane.Name()
		objects = append(objects, hop.Lane.Objects...)
	} else {
		word, queue = hop.Rung.String(), p.Rung(hop.Rung)
		objects = append(objects, p.levelExchange(hop.Rung.Level),
			Object{Kind: Queue, Name: queue, Arguments: AtLeastOnce(waiting(hop.Rung.Wait(), p.Level(hop.Rung.Level)))})
	}
	objects = append(objects, bind(p.Level(hop.From), strings.Repeat("*.", levels[hop.From].word)+word+".#", queue))
	if hop.From == Start {
		// The entry has no bindings, so it passes everything on. Publishing to a
		// topic exchange itself would cost a permission look-up for each new key.
		objects = append(objects, Object{Kind: Exchange, Name: p.Entry(), Type: "direct", Arguments: amqp091.Table{ArgAlternateExchange: p.Level(Start)}})
	}
	if hop.Plugin {
		objects = append(objects, p.DelayedExchange(),
			Object{Kind: Binding, Source: p.Delayed(), Name: p.Level(Start), ToExchange: true})
	}
	return objects
}
