// Package setup turns a program's options into settings, says what those need on the
// broker, and holds what the clients of one connection share. The root package and admin
// both read options through it.
//
// [Resolve] checks all options together, and never changes the settings of a shared
// [Connection]: a client that inherits them gets a copy.
package setup

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// Option changes settings. The zero value changes nothing.
type Option struct{ apply func(*Settings) }

// AnyOption is Option, or a type that is defined as it.
type AnyOption interface {
	~struct{ apply func(*Settings) }
}

// NewOption returns the option that calls apply.
func NewOption(apply func(*Settings)) Option { return Option{apply} }

// Settings has a field for each option, whose comment in the root package explains it.
type Settings struct {
	Plan               plan.Config
	Plugin             bool
	InQueue            bool
	Concurrency        int
	WithoutDeclare     bool
	WithoutDispatching bool
	CopyBytes          int
	Discard            bool
	HighPriority       bool
	BrokerLimit        bool
	Timeout            time.Duration
	Failover           []string
	Hooks              []observe.Hooks
	Connection         *Connection
}

// Resolve applies options to the defaults, or to the settings of the Connection that
// they name, and checks the result. O is the root package's own Option.
func Resolve[O AnyOption](options []O) (Settings, error) {
	s := with(Settings{Plan: plan.DefaultConfig(), Concurrency: 1, Timeout: transport.DefaultTimeout}, options)
	if s.Connection == nil {
		return s, s.validate()
	}
	inherited := s.Connection.Settings
	own := with(inherited, options)
	if len(s.Hooks) > 0 {
		// Programs pass the same hooks to both, and must not hear each event twice.
		own.Hooks = s.Hooks
	}
	return own, errors.Join(own.validate(), own.validateSharing(inherited))
}

// with returns a copy of s that has the options applied.
func with[O AnyOption](s Settings, options []O) Settings {
	s.Plan.FixedDelays = slices.Clone(s.Plan.FixedDelays)
	s.Failover = slices.Clone(s.Failover)
	s.Hooks = slices.Clone(s.Hooks)
	for _, option := range options {
		if apply := Option(option).apply; apply != nil {
			apply(&s)
		}
	}
	return s
}

// validateSharing refuses what a client cannot change on a shared connection.
func (s Settings) validateSharing(connection Settings) error {
	var errs []error
	if s.Timeout != connection.Timeout {
		errs = append(errs, fmt.Errorf("WithTimeout(%s) cannot take effect beside WithConnection, whose timeout is %s: give it to NewConnection",
			s.Timeout, connection.Timeout))
	}
	if slices.ContainsFunc(s.Failover, func(url string) bool { return !slices.Contains(connection.Failover, url) }) {
		errs = append(errs, errors.New("WithFailover cannot take effect beside WithConnection: give it to NewConnection"))
	}
	return errors.Join(errs...)
}

func (s Settings) validate() error {
	errs := []error{s.Plan.Validate()}
	if s.Concurrency < 1 || s.Concurrency > math.MaxUint16 {
		errs = append(errs, fmt.Errorf("WithConcurrency(%d): use 1 to %d", s.Concurrency, math.MaxUint16))
	}
	if s.InQueue && (s.Plugin || s.Plan.WithoutNative) {
		errs = append(errs, errors.New("WithDelayInQueue cannot take effect beside WithPlugin or WithoutNativeDelay: drop one"))
	}
	if s.CopyBytes < 0 {
		errs = append(errs, fmt.Errorf("WithCopyMemory(%d): use a number of bytes, or 0 for the default", s.CopyBytes))
	}
	if s.Timeout <= 0 {
		errs = append(errs, fmt.Errorf("WithTimeout(%s): use a positive duration", s.Timeout))
	}
	return errors.Join(errs...)
}
