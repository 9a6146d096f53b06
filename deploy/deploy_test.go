// Package deploy_test checks the dashboard and the alert rules against the
// metrics that a program emits.
package deploy_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/millprom"
	"github.com/millpond-go/millpond/schedule"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

// emit runs a keyed message that is snoozed, retried and given up on.
func emit(t *testing.T) prometheus.Gatherer {
	env, registry := brokertest.Managed(t), prometheus.NewPedanticRegistry()
	hooks, err := millprom.Hooks(registry)
	require.NoError(t, err)
	config, topic := millpond.NewQueueConfig(env.URL), env.Name("orders")
	options := []millpond.Option{millpond.WithPrefix(env.Prefix), millpond.WithHooks(hooks)}
	publisher, err := millpond.NewPublisher(config, nil, options...)
	require.NoError(t, err)
	defer publisher.Close()
	subscriber, err := millpond.NewSubscriber(config, nil, options...)
	require.NoError(t, err)
	retries, err := retry.New(retry.Config{Schedule: []time.Duration{10 * time.Millisecond}})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	defer router.Close()
	router.AddMiddleware(retries)
	var snoozed atomic.Bool
	router.AddConsumerHandler("handler", topic, subscriber, func(*message.Message) error {
		if !snoozed.Swap(true) {
			return retry.Snooze(10 * time.Millisecond)
		}
		return errors.New("no")
	})
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()

	msg := message.NewMessage("id", nil)
	delay.Message(msg, delay.For(time.Second))
	schedule.Message(msg, schedule.Latest("key"))
	require.NoError(t, publisher.Publish(topic, msg))
	pending := message.NewMessage("pending", nil)
	delay.Message(pending, delay.For(time.Hour))
	schedule.Message(pending, schedule.InOrder("later"))
	require.NoError(t, publisher.Publish(topic, pending, pending.Copy()))
	env.Eventually("a retry, a snooze and a dead letter", func() bool {
		n, err := testutil.GatherAndCount(registry, "millpond_retried_total", "millpond_snoozed_total", "millpond_dead_lettered_total")
		return err == nil && n == 3
	})
	// A broker that others share must not be made to cause these.
	hooks.Connection(observe.Connection{Role: "publish", Previous: observe.Connected, State: observe.Blocked})
	hooks.Connection(observe.Connection{Role: "publish", Previous: observe.Blocked, State: observe.Disconnected})
	hooks.Error(observe.Error{Operation: observe.Dispatching, Queue: topic})
	return withGauges(t, env, registry)
}

// withGauges scrapes the collector while the program still runs.
func withGauges(t *testing.T, env *brokertest.Env, program prometheus.Gatherer) prometheus.Gatherer {
	client, err := admin.NewClient(admin.Config{
		Connection: millpond.NewQueueConfig(env.URL).Connection, ManagementURL: env.ManagementURL, Prefix: env.Prefix,
	})
	require.NoError(t, err)
	defer client.Close()
	gauges := prometheus.NewPedanticRegistry()
	gauges.MustRegister(millprom.NewCollector(client))
	var scraped []*dto.MetricFamily
	env.Eventually("every gauge", func() bool {
		scraped, err = gauges.Gather()
		require.NoError(t, err)
		return len(scraped) == 10
	})
	return prometheus.Gatherers{program, prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return scraped, nil })}
}

// series maps the name of each series to its labels, and those to their values.
func series(t *testing.T, registry prometheus.Gatherer) map[string]map[string][]string {
	families, err := registry.Gather()
	require.NoError(t, err)
	all := map[string]map[string][]string{}
	for _, family := range families {
		name, labels := family.GetName(), map[string][]string{"job": nil}
		if family.GetMetric()[0].GetHistogram() != nil {
			name, labels["le"] = name+"_bucket", nil
		}
		for _, m := range family.GetMetric() {
			for _, pair := range m.GetLabel() {
				labels[pair.GetName()] = append(labels[pair.GetName()], pair.GetValue())
			}
		}
		all[name] = labels
	}
	return all
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// queries returns each expression, followed by the texts that show its labels.
func queries(t *testing.T) (all []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(read(t, "dashboard.json"), &dashboard))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			all = append(all, variable.Query)
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, target.Expr+target.LegendFormat)
		}
	}

	var alerts struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, "alerts.yaml"), &alerts))
	require.Len(t, alerts.Groups, 2)
	for _, rule := range slices.Concat(alerts.Groups[0].Rules, alerts.Groups[1].Rules) {
		assert.Contains(t, string(read(t, "../docs/runbook.md")), rule.Alert)
		all = append(all, rule.Expr+rule.Annotations.Summary+rule.Annotations.Description)
	}
	return all
}

var (
	metricName = regexp.MustCompile(`millpond_\w+`)
	labelNames = regexp.MustCompile(`by \(([\w, ]+)\)|\b([a-z]\w*)=~?"|\{\{ ?(?:\$labels\.)?(\w+)|label_values\(\w+, (\w+)`)
	labelValue = regexp.MustCompile(`(\w+)="(\w+)"`)
)

func TestTheDashboardAlertsAndManualNameExactlyWhatIsEmitted(t *testing.T) {
	registry := emit(t)
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)

	emitted, used := series(t, registry), map[string]bool{}
	for _, query := range queries(t) {
		names := metricName.FindAllString(query, -1)
		assert.NotEmpty(t, names, query)
		for _, name := range names {
			used[name] = true
			require.Contains(t, emitted, name, query)
			for _, match := range labelNames.FindAllStringSubmatch(query, -1) {
				for label := range strings.SplitSeq(slices.Max(match[1:]), ", ") {
					assert.Contains(t, emitted[name], label, query)
				}
			}
			for _, match := range labelValue.FindAllStringSubmatch(query, -1) {
				assert.Contains(t, emitted[name][match[1]], match[2], query)
			}
		}
	}
	for name := range emitted {
		assert.True(t, used[name], "%s is on no panel", name)
		assert.Contains(t, string(read(t, "../docs/observability.md")), strings.TrimSuffix(name, "_bucket"))
	}
	assert.Equal(t, []string{"delayed", "retry"}, emitted["millpond_delivered_total"]["kind"])
}

func TestTheAlertsFireWhenTheyShouldAndOnlyThen(t *testing.T) {
	t.Parallel()
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("needs promtool, which comes with Prometheus, on PATH")
	}
	require.NoError(t, err)
	out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "alerts_test.yaml").CombinedOutput()
	assert.NoError(t, err, "%s", out)

	cases := string(read(t, "alerts_test.yaml"))
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(read(t, "alerts.yaml")), -1) {
		assert.Contains(t, cases, `alertname="`+alert[1]+`"`, "no case has it fire")
	}
}
