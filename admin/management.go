package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// management is the management API, for one vhost. It owns its idle connections.
type management struct {
	// endpoint holds no password, so errors may quote it.
	endpoint, user, password, vhost string
	transport                       *http.Transport
	timeout                         time.Duration
}

func newManagement(address string, dial transport.Config) (*management, error) {
	broker, err := transport.URIOf(dial.ConnectionConfig)
	if err != nil {
		return nil, err
	}
	fallback := "http://" + net.JoinHostPort(broker.Host, "15672")
	if broker.Scheme == "amqps" {
		fallback = "https://" + net.JoinHostPort(broker.Host, "15671")
	}
	u, err := url.Parse(cmp.Or(strings.TrimSpace(address), fallback))
	// An "@" after the host is the rest of a password with an unescaped "/", "?" or "#".
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, errors.New("the management URL is not of the form http[s]://user:password@host:port; " +
			"percent-encode spaces and any of @:/?#% in its parts")
	}
	m := &management{
		endpoint: u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api"),
		user:     broker.Username, password: broker.Password, vhost: broker.Vhost, timeout: dial.Timeout,
		transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: dial.TLSConfig.Clone()},
	}
	if u.User != nil {
		m.user = u.User.Username()
		m.password, _ = u.User.Password()
	}
	return m, nil
}

// queueInfo adds the statistics that rabbit-hole leaves out. They are some
// seconds old, and absent on a new queue.
type queueInfo struct {
	rabbithole.QueueInfo
	Held int `json:"messages_dlx"`
	// Delayed messages wait natively, or were put back and are hidden by a delayed-retry policy.
	Delayed int `json:"messages_delayed"`
	// Reductions is the work that the queue has done, which differs in every sample.
	Reductions     int64  `json:"reductions"`
	OperatorPolicy string `json:"operator_policy"`
	// Effective is an object, or [] on some versions when it is empty.
	Effective json.RawMessage `json:"effective_policy_definition"`

	// countErr says why MessagesReady and Consumers are not live, where that was tried.
	countErr error
}

func (q *queueInfo) hasStatistics() bool { return q.Reductions != 0 }

// hasReaders tells whether a program takes messages from the queue. The consumer of a
// rung or lane only keeps it from expiring.
func (q *queueInfo) hasReaders() bool { return q.Consumers > 0 && !plan.IsHop(q.Name) }

// hasMajority tells whether enough replicas are online for the queue to work.
func (q *queueInfo) hasMajority() bool {
	return len(q.Members) == 0 || 2*len(q.Online) > len(q.Members)
}

// allMessages counts those that are unacked or held too.
func (q *queueInfo) allMessages() int {
	return max(q.Messages, q.MessagesReady+q.MessagesUnacknowledged+q.Held+q.Delayed)
}

func (m *management) queues(ctx context.Context) ([]queueInfo, error) {
	return listOf[queueInfo](ctx, m, "queues")
}

// alarms has an entry for each node that is short of memory or disk.
func (m *management) alarms(ctx context.Context) ([]rabbithole.AlarmInEffect, error) {
	var health rabbithole.ResourceAlarmCheckStatus
	err := m.request(ctx, http.MethodGet, alarmsPath, nil, &health)
	return health.Alarms, err
}

func (m *management) putPolicy(ctx context.Context, p plan.PolicyDefinition) error {
	body, err := json.Marshal(p)
	if err == nil {
		err = m.request(ctx, http.MethodPut, m.policyPath(p.Name), body, nil)
	}
	if err != nil {
		return fmt.Errorf("set policy %s, which takes the management API and the policymaker tag: %w", plan.Quote(p.Name), err)
	}
	return nil
}

// deletePolicy succeeds if another process has deleted it first.
func (m *management) deletePolicy(ctx context.Context, name string) error {
	if err := m.request(ctx, http.MethodDelete, m.policyPath(name), nil, nil); err != nil {
		return fmt.Errorf("delete policy %s: %w", plan.Quote(name), err)
	}
	return nil
}

func (m *management) policyPath(name string) string {
	return "policies/" + url.PathEscape(m.vhost) + "/" + url.PathEscape(name)
}

// listOf returns the vhost's objects of one kind, such as "exchanges".
func listOf[T any](ctx context.Context, m *management, kind string) (list []T, err error) {
	err = m.request(ctx, http.MethodGet, kind+"/"+url.PathEscape(m.vhost), nil, &list)
	return list, err
}

// alarmsPath is a health check, which reports an alarm with the status 503.
const alarmsPath = "health/checks/alarms"

// request decodes the answer into result, unless that is nil. Only rabbit-hole's
// types are used, since its client takes no context and drops fields that we need.
func (m *management) request(ctx context.Context, method, path string, body []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, m.endpoint+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth(m.user, m.password)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Transport: m.transport}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	expected := response.StatusCode < http.StatusMultipleChoices ||
		response.StatusCode == http.StatusServiceUnavailable && path == alarmsPath ||
		response.StatusCode == http.StatusNotFound && method == http.MethodDelete
	if !expected {
		return fmt.Errorf("%s answered %q to user %q on vhost %q", m.endpoint, response.Status, m.user, m.vhost)
	}
	if result == nil {
		return nil
	}
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return fmt.Errorf("%s did not answer as RabbitMQ's management API does: %w", m.endpoint, err)
	}
	return nil
}
