package declare

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

var orders = plan.Object{Kind: plan.Queue, Name: "orders"}

func refusal(code int) error { return &amqp091.Error{Code: code, Server: true, Recover: true} }

func TestARefusedLookUpNeverAdvisesWithoutDeclare(t *testing.T) {
	for version, advice := range map[string]string{
		"4.3.0": "configure permission", "4.2.6": "4.2.7, 4.3.1", "4.3.0+1.gabc": "configure permission",
		"4.3.1": "read or write", "4.2.60": "read or write", "3.13.7": "read or write",
	} {
		err := explainLookUp(orders, version, refusal(amqp091.AccessRefused))
		assert.ErrorContains(t, err, advice, version)
		assert.ErrorContains(t, err, `queue "orders"`)
		assert.NotContains(t, err.Error(), "WithoutDeclare")
		assert.Equal(t, amqp091.AccessRefused, transport.Code(err))
	}
}

func TestWhatIsNotFoundIsMissing(t *testing.T) {
	assert.NoError(t, explainLookUp(orders, "", nil))
	assert.ErrorIs(t, explainLookUp(orders, "", refusal(amqp091.NotFound)), transport.ErrMissing)
	assert.NotErrorIs(t, explainLookUp(orders, "", transport.ErrTimeout), transport.ErrMissing)
}

func TestARefusedDeclarationNamesTheFix(t *testing.T) {
	assert.NoError(t, Advise("declare", nil))
	assert.ErrorContains(t, Advise("declare", refusal(amqp091.AccessRefused)), "WithoutDeclare")
	assert.ErrorContains(t, Advise("declare", refusal(amqp091.PreconditionFailed)), "other settings")
}

func TestForgettingARouteKeepsTheOthers(t *testing.T) {
	planner := plan.NewPlanner(plan.DefaultConfig())
	failed, _ := planner.Route(time.Hour, plan.Destination{Mode: plan.Hold, Key: "orders"}, false)
	sound, _ := planner.Route(time.Minute, plan.Destination{Mode: plan.Hold, Key: "other"}, false)
	both := append(failed.Hops(), sound.Hops()...)
	link := &transport.Link{}
	cache := NewCache(CacheConfig{Prefix: planner.Prefix})
	for _, hop := range both {
		cache.known.Of(link).hops[hop] = true
	}
	cache.ForgetRoute(link, "")
	cache.ForgetRoute(link, failed.Key)

	hops, _ := cache.missing(cache.known.Of(link), both, nil)
	assert.Equal(t, failed.Hops(), hops)
}
