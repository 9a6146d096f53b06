// Package dashboard is millpond's web page: what waits, what has failed and
// why, and what is scheduled. It is what `millpond serve` shows.
//
// A [Dashboard] has no login of its own. Mount it behind yours:
//
//	pages, err := dashboard.New(dashboard.Config{Broker: admin.Config{Connection: config.Connection}})
//	mux.Handle("/millpond/", requireStaff(http.StripPrefix("/millpond", pages)))
//
// Its links are relative, so it need not be told its path.
//
// For maintainers: routes.go gives each address a handler, which renders a template
// or returns an error, and notice.go makes a page of any error. Slow work is a task
// (task.go): a page waits for it briefly, and otherwise shows its progress and reloads
// itself. A GET changes nothing, and an action covers only what its question showed.
package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Config says what a dashboard shows, and what it may do.
type Config struct {
	// Broker names the broker, its management API and the prefix.
	Broker admin.Config
	// Marshaler decodes dead letters and pending messages. Default millpond.Marshaler.
	Marshaler amqp.Marshaler
	// Queues have their dead letters counted even without the management API,
	// which is what finds all others. Default none.
	Queues []string
	// ReadOnly removes requeue, purge, export, cancel, move and run. Default false.
	ReadOnly bool
	// Logger gets a line for each action. Default silent.
	Logger watermill.LoggerAdapter
}

// Dashboard is an [http.Handler]. It owns its connections to the broker, its
// snapshots of dead letters, and the work that its pages have started.
type Dashboard struct {
	config  Config
	broker  brokerName
	admin   *admin.Client
	handler http.Handler

	// workers runs all work that outlasts a request.
	workers *background.Group
	// quickStatus never waits for a dispatcher, which may be busy or stuck. fullStatus does.
	quickStatus *latest[admin.Status]
	fullStatus  *latest[admin.Status]
	diagnosis   *latest[admin.Diagnosis]
	// client is made on first use, since making it connects.
	client    *latest[*millpond.DeadLetters]
	snapshots *snapshotCache
	jobs      *jobs
	// submissions has the outcome of each form that was sent lately.
	submissions *taskCache[string]
	// chosenKeys has the keys of each recent question about cancelling many.
	chosenKeys *taskCache[admin.Found]
	// secret signs the proof that a form is ours.
	secret string
}

// brokerName tells people which broker they are looking at. It has no credentials.
type brokerName struct {
	Address, Vhost, Prefix string
}

// New checks config. It connects on first use, so a broker that is away is a
// page that says so, not an error here.
func New(config Config) (*Dashboard, error) {
	config.Broker.StandIn = false // Looking must change nothing.
	client, err := admin.NewClient(config.Broker)
	if err != nil {
		return nil, fmt.Errorf("dashboard: %w", err)
	}
	config.Broker.Timeout = cmp.Or(config.Broker.Timeout, admin.DefaultTimeout)
	if config.Logger == nil {
		config.Logger = watermill.NopLogger{}
	}
	w := background.NewGroup(context.Background())
	d := &Dashboard{config: config, broker: nameBroker(config.Broker), admin: client, workers: w, jobs: &jobs{workers: w}}
	// Half of a look's time is for the management API, and a diagnosis may look twice.
	limit := 2 * config.Broker.Timeout
	d.quickStatus = newLatest(w, statusAge, limit, func(ctx context.Context) (admin.Status, error) { return client.QuickStatus(ctx, config.Queues...) })
	d.fullStatus = newLatest(w, statusAge, limit, func(ctx context.Context) (admin.Status, error) { return client.Status(ctx, config.Queues...) })
	d.diagnosis = newLatest(w, diagnosisAge, 2*limit, func(ctx context.Context) (admin.Diagnosis, error) { return client.Doctor(ctx) })
	d.client = newLatest(w, forEver, limit, d.connect)
	d.snapshots = &snapshotCache{workers: w, open: d.snapshot}
	d.submissions = &taskCache[string]{workers: w, limit: keptSubmissions}
	d.chosenKeys = &taskCache[admin.Found]{workers: w, limit: keptChoices}
	d.secret = rand.Text()
	d.handler = d.routes()
	return d, nil
}

func nameBroker(config admin.Config) brokerName {
	uri, _ := transport.URIOf(config.Connection) // admin.NewClient has checked it.
	return brokerName{
		Address: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), Vhost: uri.Vhost,
		Prefix: cmp.Or(config.Prefix, plan.DefaultPrefix),
	}
}

func (d *Dashboard) connect(context.Context) (*millpond.DeadLetters, error) {
	options := []millpond.Option{millpond.WithPrefix(d.broker.Prefix), millpond.WithTimeout(d.config.Broker.Timeout), millpond.WithoutDispatching()}
	if d.config.Broker.WithoutDeclare {
		options = append(options, millpond.WithoutDeclare())
	}
	return millpond.NewDeadLetters(amqp.Config{Connection: d.config.Broker.Connection, Marshaler: d.config.Marshaler}, d.config.Logger, options...)
}

// deadLetters connects if that has not succeeded yet.
func (d *Dashboard) deadLetters(ctx context.Context) (*millpond.DeadLetters, error) {
	return d.client.fresh().result(ctx)
}

func (d *Dashboard) snapshot(ctx context.Context, queue string) (*millpond.DeadLetterSnapshot, error) {
	client, err := d.deadLetters(ctx)
	if err != nil {
		return nil, err
	}
	return client.Snapshot(ctx, queue)
}

// ServeHTTP expects a path from which the mount point has been stripped.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.handler.ServeHTTP(w, r) }

// Close stops the work that is under way, and waits until every letter that was
// read is back in its place. It may be called again.
func (d *Dashboard) Close() error {
	d.workers.Close()
	if connected := d.client.finished(); connected != nil && connected.err == nil {
		_ = connected.value.Close()
	}
	return d.admin.Close()
}
