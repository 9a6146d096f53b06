package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/schedule"
)

const topic = "examples.webhooks"

// limits hold for each tenant, over all replicas. One in flight keeps the order.
var limits = schedule.Limits{InFlight: 1, PerSecond: 5}

// enqueue puts an event at the end of its tenant's line.
func enqueue(pub message.Publisher, tenant, event string) error {
	msg := message.NewMessage(watermill.NewUUID(), []byte(event))
	schedule.Message(msg, schedule.Limit(tenant, limits))
	return pub.Publish(topic, msg)
}

// sender posts events to their tenants.
type sender struct {
	client *http.Client
	// urls has each tenant's endpoint.
	urls map[string]string
}

// send is the handler. While its event waits for a retry, only that tenant's events wait with it.
func (s sender) send(msg *message.Message) error {
	entry, _ := millpond.ScheduleEntry(msg.Context())
	url, known := s.urls[entry.Key]
	if !known {
		return retry.Permanent(fmt.Errorf("tenant %q has no endpoint", entry.Key))
	}
	request, err := http.NewRequestWithContext(msg.Context(), http.MethodPost, url, bytes.NewReader(msg.Payload))
	if err != nil {
		return retry.Permanent(err)
	}
	// Delivery is at least once, so the tenant needs a way to tell a duplicate.
	request.Header.Set("Webhook-Id", msg.UUID)
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	refusal := errors.New(response.Status)
	if wait, asked := retryAfter(response.Header.Get("Retry-After")); asked {
		return retry.After(wait, refusal)
	}
	return refusal
}

// retryAfter reads that header, which is a number of seconds or a date. It grants an hour at most.
func retryAfter(header string) (time.Duration, bool) {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, time.Hour), true
	}
	date, err := http.ParseTime(header)
	return min(time.Until(date), time.Hour), err == nil
}
