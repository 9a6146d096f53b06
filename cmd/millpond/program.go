package main

import (
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

// programFlags describe the user's program: its Config and its options.
type programFlags struct {
	topics                  []string
	preset, group, exchange string
	classic                 bool

	// Each of these stands for the option of its name.
	fixedDelays                                        []string
	maxRounding                                        time.Duration
	plugin, discardUnroutable, highPriority, spreading bool
	withoutNativeDelay, delayInQueue                   bool
}

// addRouting adds the flags that shape a route.
func (p *programFlags) addRouting(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&p.fixedDelays, "fixed-delays", nil, "the `durations` of the program's WithFixedDelays, such as 30s,15m")
	cmd.Flags().BoolVar(&p.plugin, "plugin", false, "the program uses WithPlugin")
	cmd.Flags().BoolVar(&p.withoutNativeDelay, "without-native-delay", false, "the program uses WithoutNativeDelay")
	cmd.Flags().BoolVar(&p.delayInQueue, "delay-in-queue", false, "the program uses WithDelayInQueue")
}

// addDestination adds the flags that say where a topic's messages go.
func (p *programFlags) addDestination(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.preset, "preset", "", "the `kind` of Config: queue, pubsub or topic (default topic with --exchange, pubsub with --group, or queue)")
	flags.StringVar(&p.exchange, "exchange", "", "the `exchange` of the topic preset")
	flags.BoolVar(&p.discardUnroutable, "discard-unroutable", false, "the program uses WithDiscardUnroutable")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions([]string{"queue", "pubsub", "topic"}, cobra.ShellCompDirectiveNoFileComp))
}

func (p *programFlags) addPriority(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.highPriority, "high-priority", false, "for messages of AMQP priority 5 and above, which have rungs of their own")
}

func (p *programFlags) addRounding(cmd *cobra.Command) {
	cmd.Flags().Var((*duration)(&p.maxRounding), "max-rounding", "the program's WithMaxRounding (default 1s)")
}

// addAll adds every flag that shapes a topology.
func (p *programFlags) addAll(cmd *cobra.Command) {
	p.addRouting(cmd)
	p.addDestination(cmd)
	p.addPriority(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&p.spreading, "spreading", false, "four queues for each lane, for a busy program that may not declare")
	flags.StringSliceVar(&p.topics, "topic", nil, "a `topic` that the program uses; repeat it, or give a list")
	flags.StringVar(&p.group, "group", "", "the subscribers' `group` in the pubsub and topic presets; without it they only publish")
	flags.BoolVar(&p.classic, "classic", false, "the program uses watermill-amqp's durable presets, with classic queues")
}

func (p *programFlags) kind() string {
	switch {
	case p.preset != "":
		return p.preset
	case p.exchange != "":
		return "topic"
	case p.group != "":
		return "pubsub"
	}
	return "queue"
}

func (p *programFlags) program() (admin.Program, error) {
	config, err := p.config()
	if err != nil {
		return admin.Program{}, err
	}
	if p.kind() != "queue" && p.group == "" {
		config.Queue.GenerateName = nil // Such a Config describes no subscriber.
	}
	if p.classic {
		config.Queue.Arguments = nil
		config.TopologyBuilder = &amqp.DefaultTopologyBuilder{}
	}
	program := admin.Program{Config: config, Topics: p.topics}
	add := func(asked bool, option millpond.Option) {
		if asked {
			program.Options = append(program.Options, option)
		}
	}
	fixedDelays := make([]time.Duration, len(p.fixedDelays))
	for i, text := range p.fixedDelays {
		fixedDelays[i], err = wording.ParseDuration(text)
		if err != nil {
			return program, usagef("--fixed-delays: %w", err)
		}
	}
	add(len(fixedDelays) > 0, millpond.WithFixedDelays(fixedDelays...))
	add(p.maxRounding > 0, millpond.WithMaxRounding(p.maxRounding))
	add(p.plugin, millpond.WithPlugin())
	add(p.withoutNativeDelay, millpond.WithoutNativeDelay())
	add(p.delayInQueue, millpond.WithDelayInQueue())
	add(p.discardUnroutable, millpond.WithDiscardUnroutable())
	add(p.highPriority, millpond.WithHighPriority())
	add(p.spreading, millpond.WithSpreading())
	return program, nil
}

func (p *programFlags) config() (amqp.Config, error) {
	switch kind := p.kind(); {
	case (kind == "topic") != (p.exchange != ""):
		return amqp.Config{}, usagef("--exchange and --preset topic go together")
	case kind == "queue" && p.group != "":
		return amqp.Config{}, usagef("the queue preset has no --group")
	case kind == "queue":
		return millpond.NewQueueConfig(""), nil
	case kind == "pubsub":
		return millpond.NewPubSubConfig("", p.group), nil
	case kind == "topic":
		return millpond.NewTopicConfig("", p.exchange, p.group), nil
	default:
		return amqp.Config{}, usagef("--preset is %q: use queue, pubsub or topic", kind)
	}
}

// programs returns the program that was described, or none if no topic was named.
func (p *programFlags) programs() ([]admin.Program, error) {
	program, err := p.program()
	switch {
	case err != nil:
		return nil, err
	case len(p.topics) > 0:
		return []admin.Program{program}, nil
	case p.preset+p.group+p.exchange != "" || p.classic || len(program.Options) > 0:
		return nil, usagef("flags that describe a program need --topic")
	}
	return nil, nil
}
