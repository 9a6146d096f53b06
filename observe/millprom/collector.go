package millprom

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/millpond-go/millpond/admin"
)

// scrapeTimeout answers within Prometheus's default timeout of 10 s, so that an
// outage shows as millpond_up and not as a failed scrape. The management API and
// the dispatchers each get only a part of it, so neither can pass for a silent broker.
const scrapeTimeout = 8 * time.Second

var (
	upGauge = prometheus.NewDesc("millpond_up",
		"1 if the broker could be read over this API: amqp or management.", []string{"api"}, nil)
	waitingGauge = prometheus.NewDesc("millpond_waiting_messages",
		"Messages that are not due yet: in rungs, in lanes, in their own queues, or keyed.", []string{"place"}, nil)
	heldGauge = prometheus.NewDesc("millpond_held_messages",
		"Messages that are due, and that the next queue has not taken.", []string{"destination"}, nil)
	topicGauge = prometheus.NewDesc("millpond_topic_messages",
		"Keyed messages by topic: waiting or held.", []string{"topic", "state"}, nil)
	lineGauge = prometheus.NewDesc("millpond_line_messages",
		"Messages of the ten keys with the longest lines: waiting their turn, or out.", []string{"topic", "key", "state"}, nil)
	parkedGauge = prometheus.NewDesc("millpond_parked_messages",
		"Messages that found their next hop missing.", nil, nil)
	keyedGauge = prometheus.NewDesc("millpond_keyed_messages",
		"Pending keys.", []string{"inbox"}, nil)
	overdueGauge = prometheus.NewDesc("millpond_overdue_messages",
		"Pending keys that were due more than a minute ago.", []string{"inbox"}, nil)
	candidatesGauge = prometheus.NewDesc("millpond_inbox_candidates",
		"Clients that stand as the inbox's dispatcher.", []string{"inbox"}, nil)
	deadGauge = prometheus.NewDesc("millpond_dead_letters",
		"Dead letters that are stored.", []string{"queue"}, nil)
)

// NewCollector returns gauges of what is on the broker: waiting, held, parked,
// keyed, overdue and dead. Each scrape asks client, which stays the caller's to
// close. What cannot be counted is left out, and never reported as zero.
//
// The dead letters of queues are counted even without the management API.
func NewCollector(client *admin.Client, queues ...string) prometheus.Collector {
	return &collector{client: client, queues: queues}
}

// collector takes one admin.Status for each scrape, and keeps nothing in between.
type collector struct {
	client *admin.Client
	queues []string
	// scrapes lets those that overlap share one look at the broker.
	scrapes singleflight.Group
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upGauge, waitingGauge, heldGauge, topicGauge, lineGauge, parkedGauge, keyedGauge, overdueGauge, candidatesGauge, deadGauge} {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	gauges, _, _ := c.scrapes.Do("", func() (any, error) { return c.read(), nil })
	for series, value := range gauges.(readings) {
		metrics <- prometheus.MustNewConstMetric(series.desc, prometheus.GaugeValue, float64(value), series.labels[:series.used]...)
	}
}

// readings adds up what has the same labels, such as two lanes to one destination.
type readings map[series]int

// series is a gauge and the values of its labels, in a form that can be a map's key.
type series struct {
	desc   *prometheus.Desc
	labels [3]string
	used   int
}

func (r readings) add(desc *prometheus.Desc, n int, labels ...string) {
	key := series{desc: desc, used: len(labels)}
	for i, label := range labels {
		key.labels[i] = strings.ToValidUTF8(label, "\ufffd") // Prometheus panics on other text.
	}
	r[key] += n
}

func (c *collector) read() readings {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	status, err := c.client.Status(ctx, c.queues...)
	r := readings{}
	if err != nil {
		r.add(upGauge, 0, "amqp")
		return r
	}
	r.add(upGauge, 1, "amqp")
	r.add(upGauge, 0, "management")
	r.add(parkedGauge, status.Parked)
	if !status.Partial {
		r.add(upGauge, 1, "management")
	}
	r.addWaiting(status)
	if !status.HeldUnknown {
		r.addHeld(status)
	}
	for _, topic := range status.Topics {
		r.add(topicGauge, topic.Waiting, topic.Topic, "waiting")
		r.add(topicGauge, topic.Held, topic.Topic, "held")
	}
	for _, line := range status.Lines {
		r.add(lineGauge, line.Waiting, line.Topic, line.Key, "waiting")
		r.add(lineGauge, line.Out, line.Topic, line.Key, "out")
	}
	for _, inbox := range status.Inboxes {
		if inbox.Err == nil && !inbox.Outdated {
			r.add(heldGauge, inbox.Held, inbox.Destination)
		}
		r.add(candidatesGauge, inbox.Candidates, inbox.Queue)
		if inbox.Err == nil {
			r.add(keyedGauge, inbox.Keys, inbox.Queue)
			r.add(overdueGauge, inbox.Overdue, inbox.Queue)
		}
	}
	for _, dead := range status.DeadLetters {
		r.add(deadGauge, dead.Count, dead.Queue)
	}
	return r
}

// addWaiting leaves out the places that could not be counted.
func (r readings) addWaiting(status admin.Status) {
	r.add(waitingGauge, 0, "rungs")
	for _, rung := range status.Rungs {
		r.add(waitingGauge, rung.Waiting, "rungs")
	}
	for _, queue := range status.Queues {
		r.add(waitingGauge, queue.Waiting, "queues")
	}
	if !status.Partial && !status.WaitingUnknown {
		r.add(waitingGauge, 0, "lanes")
		for _, lane := range status.Lanes {
			r.add(waitingGauge, lane.Waiting, "lanes")
		}
	}
	if !status.Inexact {
		r.add(waitingGauge, 0, "keyed")
		for _, inbox := range status.Inboxes {
			r.add(waitingGauge, inbox.Waiting, "keyed")
		}
	}
}

func (r readings) addHeld(status admin.Status) {
	const nextHop = "the next hop"
	r.add(heldGauge, 0, nextHop)
	for _, rung := range status.Rungs {
		r.add(heldGauge, rung.Held, nextHop)
	}
	for _, lane := range status.Lanes {
		r.add(heldGauge, lane.Held, lane.Destination)
	}
	for _, queue := range status.Queues {
		r.add(heldGauge, queue.Held, "dead letters of "+queue.Queue)
	}
}
