package browser_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestASilentBrokerIsSaidToBeSoAndFreshCountsFollowItsReturn(t *testing.T) {
	t.Parallel()
	v := newVisitor(t)
	env := brokertest.Managed(t)
	bury(t, env, "payments", failures(2)...)
	amqp := brokertest.NewProxy(t, env.URL)
	api := brokertest.NewProxy(t, env.ManagementURL)
	config := configOf(env)
	config.Broker.Connection.AmqpURI = amqp.URL
	config.Broker.ManagementURL = api.URL
	config.Broker.Timeout = 2 * time.Second
	home, _ := mount(t, config)
	v.open(home, "payments")

	// Both stay connected and say nothing, as a frozen broker does.
	resumeAMQP, resumeAPI := amqp.Stall(), api.Stall()
	defer resumeAMQP()
	defer resumeAPI()
	v.sees("This page keeps trying")
	assert.NotContains(t, evaluate[string](v, "document.body.innerText"), "payments", "old counts do not pass for new")

	bury(t, env, "emails", failures(1)...)
	amqp.Cut() // A broker that wakes closes the connections whose heartbeats it has missed.
	resumeAMQP()
	resumeAPI()
	v.sees("emails")
}
