package admin

import (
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

// client returns a rabbit-hole client whose requests end with ctx.
func (m *management) client(ctx context.Context) *rabbithole.Client {
	client := &rabbithole.Client{Endpoint: m.endpoint, Username: m.user, Password: m.password}
	client.SetTransport(cancellable{ctx, m.transport})
	client.SetTimeout(m.timeout)
	return client
}

// cancellable adds the context that rabbit-hole does not take.
type cancellable struct {
	ctx  context.Context
	next http.RoundTripper
}

func (c cancellable) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	stop := context.AfterFunc(c.ctx, cancel)
	context.AfterFunc(ctx, func() { stop() })
	return c.next.RoundTrip(request.WithContext(ctx))
}

// queueInfo adds the statistics that rabbit-hole leaves out. They are some
// seconds old, and absent on a new queue.
type queueInfo struct {
	rabbithole.QueueInfo
	Held int `json:"messages_dlx"`
	// Delayed messages were put back, and are hidden by a delayed-retry policy.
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

func (q *queueInfo) hasMajority() bool {
	return len(q.Members) == 0 || 2*len(q.Online) > len(q.Members)
}

// allMessages counts those that are unacked or held too.
func (q *queueInfo) allMessages() int {
	return max(q.Messages, q.MessagesReady+q.MessagesUnacknowledged+q.Held)
}

func (m *management) queues(ctx context.Context) ([]queueInfo, error) {
	return get[[]queueInfo](ctx, m, "/api/queues/"+url.PathEscape(m.vhost))
}

func (m *management) metricsAreOff(ctx context.Context) (bool, error) {
	overview, err := get[struct {
		DisableStats bool `json:"disable_stats"`
	}](ctx, m, "/api/overview")
	return overview.DisableStats, err
}

// get is for the fields that rabbit-hole leaves out.
func get[T any](ctx context.Context, m *management, path string) (result T, err error) {
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, m.endpoint+path, nil)
	if err != nil {
		return result, err
	}
	request.SetBasicAuth(m.user, m.password)
	response, err := (&http.Client{Transport: m.transport}).Do(request)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return result, fmt.Errorf("%s answered %q to user %q on vhost %q", m.endpoint, response.Status, m.user, m.vhost)
	}
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("%s did not answer as RabbitMQ's management API does: %w", m.endpoint, err)
	}
	return result, nil
}

func (m *management) bindings(ctx context.Context) ([]plan.Object, error) {
	found, err := m.client(ctx).ListBindingsIn(m.vhost)
	var bindings []plan.Object
	for _, b := range found {
		if b.Source != "" { // Every queue is bound to the default exchange, for good.
			bindings = append(bindings, plan.Object{
				Kind: plan.Binding, Source: b.Source, Name: b.Destination, Key: b.RoutingKey,
				ToExchange: b.DestinationType == string(plan.Exchange), Arguments: b.Arguments,
			})
		}
	}
	return bindings, err
}

func (m *management) putPolicy(ctx context.Context, p plan.PolicyDefinition) error {
	response, err := m.client(ctx).PutPolicy(m.vhost, p.Name, rabbithole.Policy{
		Pattern: p.Pattern, ApplyTo: p.ApplyTo, Priority: p.Priority, Definition: rabbithole.PolicyDefinition(p.Definition),
	})
	if err != nil {
		return fmt.Errorf("set policy %s, which takes the management API and the policymaker tag: %w", plan.Quote(p.Name), err)
	}
	return response.Body.Close()
}

func (m *management) deletePolicy(ctx context.Context, name string) error {
	response, err := m.client(ctx).DeletePolicy(m.vhost, name)
	if err != nil {
		return fmt.Errorf("delete policy %s: %w", plan.Quote(name), err)
	}
	return response.Body.Close()
}
