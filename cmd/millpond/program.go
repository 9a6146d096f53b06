package main

import (
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
)

const discardFlag = "discard-unroutable"

// programFlags describe the user's program: its Config and its options.
type programFlags struct {
	topics                  []string
	preset, group, exchange string
	classic                 bool
	// options has, by the name of its flag, each option and whether it was asked for.
	options map[string]func() (millpond.Option, bool)
}

func (p *programFlags) addOption(name string, option func() (millpond.Option, bool)) {
	if p.options == nil {
		p.options = map[string]func() (millpond.Option, bool){}
	}
	p.options[name] = option
}

// addSwitch adds a flag that stands for an option with no value.
func (p *programFlags) addSwitch(cmd *cobra.Command, name, usage string, option millpond.Option) {
	on := cmd.Flags().Bool(name, false, usage)
	p.addOption(name, func() (millpond.Option, bool) { return option, *on })
}

func (p *programFlags) isOn(name string) bool {
	_, on := p.options[name]()
	return on
}

// addRouting adds the flags that shape a route.
func (p *programFlags) addRouting(cmd *cobra.Command) {
	var delays durations
	cmd.Flags().Var(&delays, "fixed-delays", "the program's WithFixedDelays, such as 30s,15m")
	p.addOption("fixed-delays", func() (millpond.Option, bool) { return millpond.WithFixedDelays(delays...), len(delays) > 0 })
	p.addSwitch(cmd, "plugin", "the program uses WithPlugin", millpond.WithPlugin())
}

// addDestination adds the flags that say where a topic's messages go.
func (p *programFlags) addDestination(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&p.preset, "preset", "", "the `kind` of Config: queue, pubsub or topic (default topic with --exchange, pubsub with --group, or queue)")
	flags.StringVar(&p.exchange, "exchange", "", "the `exchange` of the topic preset")
	p.addSwitch(cmd, discardFlag, "the program uses WithDiscardUnroutable", millpond.WithDiscardUnroutable())
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions([]string{"queue", "pubsub", "topic"}, cobra.ShellCompDirectiveNoFileComp))
}

func (p *programFlags) addPriority(cmd *cobra.Command) {
	p.addSwitch(cmd, "high-priority", "for messages of AMQP priority 5 and above, which have rungs of their own", millpond.WithHighPriority())
}

func (p *programFlags) addRounding(cmd *cobra.Command) {
	var most time.Duration
	cmd.Flags().Var((*duration)(&most), "max-rounding", "the program's WithMaxRounding (default 1s)")
	p.addOption("max-rounding", func() (millpond.Option, bool) { return millpond.WithMaxRounding(most), most > 0 })
}

// addAll adds every flag that shapes a topology.
func (p *programFlags) addAll(cmd *cobra.Command) {
	p.addRouting(cmd)
	p.addDestination(cmd)
	p.addPriority(cmd)
	p.addSwitch(cmd, "spreading", "four queues for each lane, for a busy program that may not declare", millpond.WithSpreading())
	flags := cmd.Flags()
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
	for _, name := range slices.Sorted(maps.Keys(p.options)) {
		if option, asked := p.options[name](); asked {
			program.Options = append(program.Options, option)
		}
	}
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

// programs is empty unless topics were named.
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
