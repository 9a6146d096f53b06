// Command nightly runs a job on a cron line. Three replicas each publish the
// schedule as they start, and the job still runs once a tick, also as they stop.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/examples/internal/example"
	"github.com/millpond-go/millpond/schedule"
)

const (
	topic = "examples.reports"
	key   = "nightly"
)

func main() {
	line := flag.String("cron", "*/2 * * * * *", `when the job runs; "0 2 * * *" is every night at two`)
	flag.Parse()
	example.Main(func(ctx context.Context, url string) error { return run(ctx, url, *line) })
}

// replica is one copy of a service.
type replica struct {
	pub *millpond.Publisher
	sub *millpond.Subscriber
}

func (r replica) stop() error { return errors.Join(r.sub.Close(), r.pub.Close()) }

// start is what every replica does as it starts. It passes each tick's UUID to ticks.
func start(ctx context.Context, url, line string, ticks chan<- string) (replica, error) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		return replica{}, err
	}
	config := millpond.NewQueueConfig(url)
	pub, err := millpond.NewPublisher(config, nil)
	if err != nil {
		return replica{}, err
	}
	sub, err := millpond.NewSubscriber(config, nil)
	if err != nil {
		return replica{}, errors.Join(err, pub.Close())
	}
	r := replica{pub: pub, sub: sub}
	jobs, err := sub.Subscribe(ctx, topic)
	if err != nil {
		return replica{}, errors.Join(err, r.stop())
	}
	go func() {
		for job := range jobs {
			job.Ack()
			ticks <- job.UUID
		}
	}()

	report := message.NewMessage(watermill.NewUUID(), []byte("build the sales report"))
	schedule.Message(report, schedule.Cron(key, line, berlin))
	if err := pub.Publish(topic, report); err != nil {
		return replica{}, errors.Join(err, r.stop())
	}
	return r, nil
}

func run(ctx context.Context, url, line string) error {
	ticks := make(chan string, 64)
	var replicas []replica
	for range 3 {
		r, err := start(ctx, url, line, ticks)
		if err != nil {
			return err
		}
		defer func() { _ = r.stop() }()
		replicas = append(replicas, r)
	}
	for entry, err := range replicas[0].pub.Pending(ctx, topic, "") {
		if err != nil {
			return err
		}
		fmt.Printf("pending: %s, %s\n", entry.Key, entry.Repeats)
	}

	// Delivery is at least once. A tick that comes twice has the same UUID.
	done := map[string]bool{}
	for len(replicas) > 0 {
		select {
		case <-ctx.Done():
			return nil
		case uuid := <-ticks:
			if done[uuid] {
				continue
			}
			done[uuid] = true
		}
		fmt.Printf("the job ran with %d of 3 replicas up\n", len(replicas))
		if len(replicas) == 1 {
			if _, err := replicas[0].pub.Cancel(ctx, topic, key); err != nil {
				return err
			}
		}
		if err := replicas[0].stop(); err != nil {
			return err
		}
		replicas = replicas[1:]
	}
	return nil
}
