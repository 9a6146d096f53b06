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
		"Messages that are not due yet, in rungs or in lanes.", []string{"place"}, nil)
	heldGauge = prometheus.NewDesc("millpond_held_messages",
		"Messages that are due, and that the next queue has not taken.", []string{"destination"}, nil)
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

type collector struct {
	client *admin.Client
	queues []string
	// scrapes lets those that overlap share one look at the broker.
	scrapes singleflight.Group
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upGauge, waitingGauge, heldGauge, parkedGauge, keyedGauge, overdueGauge, candidatesGauge, deadGauge} {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	gauges, _, _ := c.scrapes.Do("", func() (any, error) { return c.read(), nil })
	for series, value := range gauges.(readings) {
		var labels []string
		if series.desc != parkedGauge {
			labels = []string{series.label}
		}
		metrics <- prometheus.MustNewConstMetric(series.desc, prometheus.GaugeValue, float64(value), labels...)
	}
}

// readings adds up what has the same labels, such as two lanes to one destination.
type readings map[series]int

type series struct {
	desc  *prometheus.Desc
	label string
}

func (r readings) add(desc *prometheus.Desc, label string, n int) {
	r[series{desc, strings.ToValidUTF8(label, "\ufffd")}] += n
}

func (c *collector) read() readings {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	status, err := c.client.Status(ctx, c.queues...)
	r := readings{}
	if err != nil {
		r.add(upGauge, "amqp", 0)
		return r
	}
	r.add(upGauge, "amqp", 1)
	r.add(upGauge, "management", 0)
	r.add(parkedGauge, "", status.Parked)
	r.add(waitingGauge, "rungs", 0)
	if !status.Partial {
		r.add(upGauge, "management", 1)
		r.add(waitingGauge, "lanes", 0)
	}
	for _, rung := range status.Rungs {
		r.add(waitingGauge, "rungs", rung.Waiting)
	}
	for _, lane := range status.Lanes {
		r.add(waitingGauge, "lanes", lane.Waiting)
	}
	if status.WaitingUnknown {
		delete(r, series{waitingGauge, "lanes"})
	}
	for _, queue := range status.Queues {
		r.add(waitingGauge, "queues", queue.Waiting)
	}
	if !status.HeldUnknown {
		r.addHeld(status)
	}
	for _, inbox := range status.Inboxes {
		r.add(candidatesGauge, inbox.Queue, inbox.Candidates)
		if inbox.Err == nil {
			r.add(keyedGauge, inbox.Queue, inbox.Keys)
			r.add(overdueGauge, inbox.Queue, inbox.Overdue)
		}
	}
	for _, dead := range status.DeadLetters {
		r.add(deadGauge, dead.Queue, dead.Count)
	}
	return r
}

func (r readings) addHeld(status admin.Status) {
	const nextHop = "the next hop"
	r.add(heldGauge, nextHop, 0)
	for _, rung := range status.Rungs {
		r.add(heldGauge, nextHop, rung.Held)
	}
	for _, lane := range status.Lanes {
		r.add(heldGauge, lane.Destination, lane.Held)
	}
	for _, queue := range status.Queues {
		r.add(heldGauge, "dead letters of "+queue.Queue, queue.Held)
	}
}
