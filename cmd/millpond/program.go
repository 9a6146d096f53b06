package main

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
)

// programFlags describe the user's program: its Config and its options.
type programFlags struct {
	admin.Program
	preset, group, exchange string
	classic                 bool
}

// addRouting adds the flags that shape a route.
func (p *programFlags) addRouting(cmd *cobra.Command) {
	cmd.Flags().Var((*durations)(&p.FixedDelays), "fixed-delays", "the program's WithFixedDelays, such as 30s,15m")
	cmd.Flags().BoolVar(&p.Plugin, "plugin", false, "the program uses WithPlugin")
}

// addDestination adds the flags that say where a topic's messages go.
func (p *programFlags) addDestination(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.preset, "preset", "", "the `kind` of Config: queue, pubsub or topic (default topic with --exchange, pubsub with --group, or queue)")
	flags.StringVar(&p.exchange, "exchange", "", "the `exchange` of the topic preset")
	flags.BoolVar(&p.DiscardUnroutable, "discard-unroutable", false, "the program uses WithDiscardUnroutable")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions([]string{"queue", "pubsub", "topic"}, cobra.ShellCompDirectiveNoFileComp))
}

func (p *programFlags) addPriority(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.HighPriority, "high-priority", false, "for messages of AMQP priority 5 and above, which have rungs of their own")
}

func (p *programFlags) addRounding(cmd *cobra.Command) {
	cmd.Flags().Var((*duration)(&p.MaxRounding), "max-rounding", "the program's WithMaxRounding (default 1s)")
}

// addAll adds every flag that shapes a topology.
func (p *programFlags) addAll(cmd *cobra.Command) {
	p.addRouting(cmd)
	p.addDestination(cmd)
	p.addPriority(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&p.Topics, "topic", nil, "a `topic` that the program uses; repeat it, or give a list")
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

// program fills the Config in.
func (p *programFlags) program() (admin.Program, error) {
	program := p.Program
	switch kind := p.kind(); {
	case kind == "topic" != (p.exchange != ""):
		return program, usagef("--exchange and --preset topic go together")
	case kind == "queue" && p.group != "":
		return program, usagef("the queue preset has no --group")
	case kind == "queue":
		program.Config = millpond.NewQueueConfig("")
	case kind == "pubsub":
		program.Config = millpond.NewPubSubConfig("", p.group)
	case kind == "topic":
		program.Config = millpond.NewTopicConfig("", p.exchange, p.group)
	default:
		return program, usagef("--preset is %q: use queue, pubsub or topic", kind)
	}
	if p.kind() != "queue" && p.group == "" {
		program.Config.Queue.GenerateName = nil // Such a Config describes no subscriber.
	}
	if p.classic {
		program.Config.Queue.Arguments, program.Config.TopologyBuilder = nil, &amqp.DefaultTopologyBuilder{}
	}
	return program, nil
}

// programs is empty unless topics were named.
func (p *programFlags) programs() ([]admin.Program, error) {
	program, err := p.program()
	switch {
	case len(p.Topics) > 0:
		return []admin.Program{program}, err
	case p.preset+p.group+p.exchange != "" || len(p.FixedDelays) > 0 || p.classic || p.Plugin || p.HighPriority || p.DiscardUnroutable:
		return nil, usagef("flags that describe a program need --topic")
	}
	return nil, err
}

func (p *programFlags) options() []millpond.Option {
	options := []millpond.Option{millpond.WithFixedDelays(p.FixedDelays...)}
	if p.MaxRounding > 0 {
		options = append(options, millpond.WithMaxRounding(p.MaxRounding))
	}
	if p.Plugin {
		options = append(options, millpond.WithPlugin())
	}
	if p.DiscardUnroutable {
		options = append(options, millpond.WithDiscardUnroutable())
	}
	return options
}
