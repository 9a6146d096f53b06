package millpond

import (
	"time"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/setup"
	"github.com/millpond-go/millpond/observe"
)

// Option changes a default. Every constructor takes every option and ignores
// those that do not concern it, so a program can pass one list to all. The
// clients of a [Connection] inherit the options that it was given.
type Option setup.Option

// settings is what a list of options comes to.
type settings = setup.Settings

func newOption(apply func(*settings)) Option { return Option(setup.NewOption(apply)) }

// WithPrefix sets the first part of every broker name that millpond owns.
// Whoever may publish under a prefix can reach every destination under it.
// Default "millpond".
func WithPrefix(prefix string) Option {
	return newOption(func(s *settings) { s.Plan.Prefix = plan.Prefix(prefix) })
}

// WithFixedDelays makes these delays, and any wait that rounds up to one of
// them, take a single hop. Each costs a queue per destination that uses it.
func WithFixedDelays(delays ...time.Duration) Option {
	return newOption(func(s *settings) { s.Plan.FixedDelays = append(s.Plan.FixedDelays, delays...) })
}

// WithMaxRounding sets the most by which a delay is rounded up to save hops.
// A delay is never rounded by more than 1% of itself or 10 ms, whichever is
// greater. Default 1 s, at least 10 ms.
func WithMaxRounding(most time.Duration) Option {
	return newOption(func(s *settings) { s.Plan.MaxRounding = most })
}

// WithSpreading makes [Topology] describe four queues for each lane, so that a
// program that runs [WithoutDeclare] can spread a busy one. With
// [WithFixedDelays] that gives it what other programs get by themselves.
func WithSpreading() Option {
	return newOption(func(s *settings) { s.Plan.Spreading = plan.SpreadExported })
}

// WithoutSpreading keeps equal delays in the order of their calls at any rate.
// By default a busy delay gets a lane of its own, and is spread over four
// queues, in which the messages of different calls can overtake one another.
func WithoutSpreading() Option {
	return newOption(func(s *settings) { s.Plan.Spreading = plan.SpreadNever })
}

// WithPlugin delays with x-delay on the delayed-message plugin, which RabbitMQ
// 4.2 and older can load. Waiting messages are then not replicated, and wait
// 49.7 days at most.
func WithPlugin() Option {
	return newOption(func(s *settings) { s.Plugin = true })
}

// WithoutNativeDelay keeps every delay on the rungs, from which messages can be
// taken out again. By default a delay of up to a day takes one hop, with no
// rounding, on a broker that proves to have native delay, as RabbitMQ 4.4 does.
func WithoutNativeDelay() Option {
	return newOption(func(s *settings) { s.Plan.WithoutNative = true })
}

// WithDelayInQueue lets the delays and retries of a quorum work queue wait in that
// queue itself, where the broker has native delay. That is faster again, but a
// purge or a policy of that queue then reaches them, and they come ahead of its
// backlog. A Config with a TTL or a length limit is refused. Do not use it while a
// cluster is being upgraded to RabbitMQ 4.4.
func WithDelayInQueue() Option {
	return newOption(func(s *settings) { s.InQueue = true })
}

// WithConcurrency sets how many messages a subscription hands out at once, and
// raises the prefetch to match. Default 1, which keeps order.
func WithConcurrency(n int) Option {
	return newOption(func(s *settings) { s.Concurrency = n })
}

// WithoutDeclare declares nothing, for a broker user who may not. [Topology]
// gives the definitions that an operator must import first.
func WithoutDeclare() Option {
	return newOption(func(s *settings) { s.WithoutDeclare = true })
}

// WithMaxDestinations sets how many routing keys of one exchange get a lane, a
// queue of their own for delays, counting all programs and restarts. Delays to
// further keys go through the exchange's dispatcher, so a program must be
// running when they are due. Default 60, so at most 64 with the inbox's own.
func WithMaxDestinations(n int) Option {
	return newOption(func(s *settings) { s.Plan.MaxDestinations = n })
}

// WithDiscardUnroutable drops a delayed message that no queue takes when it is
// due. By default it is held until one does. The last hop is then at most once.
func WithDiscardUnroutable() Option {
	return newOption(func(s *settings) { s.Discard = true })
}

// WithBrokerDeliveryLimit is for quorum queues that get a dead-letter exchange
// or a delivery limit from a policy or a custom TopologyBuilder, where millpond
// cannot see it. By default a subscriber takes it that such a queue will drop a
// message after 20 returns, and saves it to the dead letters first.
func WithBrokerDeliveryLimit() Option {
	return newOption(func(s *settings) { s.BrokerLimit = true })
}

// WithTimeout sets how long any call waits for the broker to make progress.
// Default 15 s.
func WithTimeout(timeout time.Duration) Option {
	return newOption(func(s *settings) { s.Timeout = timeout })
}

// WithFailover adds the URLs of a cluster's other nodes. They are tried in
// turn when the Config's own fails, or is cut off from the cluster's majority.
func WithFailover(urls ...string) Option {
	return newOption(func(s *settings) { s.Failover = append(s.Failover, urls...) })
}

// WithHooks reports events to hooks. It may be given more than once. A client
// that has hooks of its own does not inherit those of its [Connection].
func WithHooks(hooks observe.Hooks) Option {
	return newOption(func(s *settings) { s.Hooks = append(s.Hooks, hooks) })
}

// WithConnection uses a shared connection instead of Config.Connection, and
// inherits the options given to [NewConnection]. The client's own options apply on
// top, but the timeout, failover and connection hook are the connection's alone.
func WithConnection(connection *Connection) Option {
	if connection == nil {
		return Option{}
	}
	return newOption(func(s *settings) { s.Connection = connection.shared })
}
