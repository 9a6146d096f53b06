package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/plan"
)

// app is the global flags, and what every command writes to.
type app struct {
	// config is complete once a command has started.
	config                admin.Config
	caCert, cert, certKey string
	json                  bool

	out      *output
	progress *progressLine
	// started is false while cobra reads the command line.
	started bool
}

func newApp() *app { return &app{out: newOutput(os.Stdout), progress: newProgressLine(os.Stderr)} }

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:   "millpond",
		Short: "See and mend delayed messages, retries and dead letters on RabbitMQ",
		Long: `See and mend delayed messages, retries and dead letters on RabbitMQ.

Exit status: 0 done, 1 failed, 2 bad command line, 3 needs attention (doctor
found a problem, or remove or migrate left something), 4 broker unreachable,
130 interrupted.`,
		Example: `  export MILLPOND_URL=amqp://user@rabbit.example/vhost
  millpond status                     # what is waiting?
  millpond dead list orders           # what has failed, and why?
  millpond dead requeue orders --all  # put it back`,
		Version: version(), SilenceErrors: true, SilenceUsage: true,
	}
	// The environment is read later, or help would show its passwords as defaults.
	flags := root.PersistentFlags()
	flags.StringVar(&a.config.Connection.AmqpURI, "url", "", "the broker's AMQP `URL` (default $MILLPOND_URL, or localhost)")
	flags.StringVar(&a.config.ManagementURL, "management-url", "",
		"the management API's `URL` (default $MILLPOND_MANAGEMENT_URL, or the broker's host on port 15672, 15671 with TLS)")
	flags.StringVar(&a.config.Prefix, "prefix", "", "the `prefix` of millpond's names (default $MILLPOND_PREFIX, or millpond)")
	flags.StringVar(&a.caCert, "ca-cert", "", "trust the authorities in this PEM `file`, not the system's")
	flags.StringVar(&a.cert, "cert", "", "present the client certificate in this PEM `file`")
	flags.StringVar(&a.certKey, "cert-key", "", "the PEM `file` with the key of --cert (default the same file)")
	a.config.Timeout = admin.DefaultTimeout
	flags.Var((*duration)(&a.config.Timeout), "timeout", "how long to wait for each answer of the broker")
	flags.BoolVar(&a.config.WithoutDeclare, "without-declare", false, "declare nothing, for a user who may not; apply and repair still do")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	root.AddCommand(a.status(), a.dead(), a.scheduled(), a.publish(), a.topology(), a.explain(), a.doctor(), a.repair(), a.serve())
	root.AddCommand(a.migrate(), a.waiting())
	makeStrict(root)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// runFunc is what cobra calls.
type runFunc = func(*cobra.Command, []string) error

// action is the body of a command.
type action func(ctx context.Context, args []string) error

func (a *app) run(do action) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.configure(); err != nil {
			return err
		}
		a.started = true
		return do(cmd.Context(), args)
	}
}

func (a *app) runAdmin(do func(ctx context.Context, client *admin.Client, args []string) error) runFunc {
	return a.run(func(ctx context.Context, args []string) error {
		client, err := admin.NewClient(a.config)
		if err != nil {
			return usageError{err}
		}
		defer client.Close()
		return do(ctx, client, args)
	})
}

func (a *app) configure() error {
	c := &a.config
	c.Connection.AmqpURI = cmp.Or(c.Connection.AmqpURI, os.Getenv("MILLPOND_URL"), "amqp://localhost/")
	c.ManagementURL = cmp.Or(c.ManagementURL, os.Getenv("MILLPOND_MANAGEMENT_URL"))
	c.Prefix = cmp.Or(c.Prefix, os.Getenv("MILLPOND_PREFIX"), plan.DefaultPrefix)
	if c.Timeout == 0 {
		return usagef("--timeout must be above zero")
	}
	err := c.Validate()
	if err != nil || a.caCert+a.cert+a.certKey == "" {
		return err
	}
	if !strings.HasPrefix(strings.ToLower(strings.TrimSpace(c.Connection.AmqpURI)), "amqps:") {
		return usagef("--ca-cert, --cert and --cert-key need an amqps:// URL; this one would connect without TLS")
	}
	c.Connection.TLSConfig, err = a.loadTLS()
	return err
}

func (a *app) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if a.caCert != "" {
		pem, err := os.ReadFile(a.caCert)
		if err != nil {
			return nil, usagef("--ca-cert: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("--ca-cert: %s holds no PEM certificate", a.caCert)
		}
	}
	if a.cert+a.certKey != "" {
		pair, err := tls.LoadX509KeyPair(a.cert, cmp.Or(a.certKey, a.cert))
		if err != nil {
			return nil, usagef("--cert and --cert-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (a *app) options() []millpond.Option {
	options := []millpond.Option{millpond.WithPrefix(a.config.Prefix), millpond.WithTimeout(a.config.Timeout)}
	if a.config.WithoutDeclare {
		options = append(options, millpond.WithoutDeclare())
	}
	return options
}
