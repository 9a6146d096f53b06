package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/millprom"
)

const (
	defaultListen = "127.0.0.1:8672"
	// shutdownGrace is how long requests under way get after Ctrl-C.
	shutdownGrace = 3 * time.Second
)

type serveFlags struct {
	listen, passwordFile        string
	readOnly, release, noUpkeep bool
}

func (a *app) serve() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [QUEUE...]",
		Short: "Serve the dashboard and /metrics, and keep the ladder up",
		Long: `Serve the dashboard and /metrics. Meanwhile stand as dispatcher for every inbox,
mend parked messages and renew leases.

On an address that is not loopback it needs a password, from --password-file or
$` + passwordVariable + `. Browsers and Prometheus give it with any user name.

Without the management API, dead letters are counted only for the queues named.`,
		Example: `  millpond serve
  millpond serve --read-only --listen :8672 --password-file /run/secrets/dashboard
  millpond serve --release`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.runAdmin(func(ctx context.Context, client *admin.Client, queues []string) error {
			return a.runServer(ctx, client, f, queues)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", defaultListen, "the `address` to listen on; port 0 takes a free one")
	flags.StringVar(&f.passwordFile, "password-file", "", "ask for the password in this `file` (default $"+passwordVariable+")")
	flags.BoolVar(&f.readOnly, "read-only", false, "remove every action from the pages")
	flags.BoolVar(&f.release, "release", false, "have the broker try a held lane again as soon as its missing destination is back")
	flags.BoolVar(&f.noUpkeep, "no-upkeep", false, "do not dispatch, mend or renew")
	cmd.MarkFlagsMutuallyExclusive("release", "no-upkeep")
	return cmd
}

func (a *app) runServer(ctx context.Context, client *admin.Client, f serveFlags, queues []string) error {
	access, err := newAccess(f.listen, f.passwordFile)
	if err != nil {
		return err
	}
	logger := watermill.NewSlogLogger(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	pages, err := dashboard.New(dashboard.Config{Broker: a.config, Queues: queues, ReadOnly: f.readOnly, Logger: logger})
	if err != nil {
		return usageError{err}
	}
	defer pages.Close()
	registry := prometheus.NewRegistry()
	registry.MustRegister(millprom.NewCollector(client, queues...), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	hooks, err := millprom.Hooks(registry)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", pages)

	listener, err := net.ListenTCP(access.network(), access.address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; --listen chooses another address", err)
	}
	if err != nil {
		return err
	}
	a.announce(listener.Addr(), access)

	var upkeep sync.WaitGroup
	defer upkeep.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if !f.noUpkeep {
		upkeep.Go(func() {
			client.Maintain(ctx, admin.MaintainParams{Release: f.release, Logger: logger, Hooks: []observe.Hooks{hooks}})
		})
	}
	return serveUntil(ctx, listener, access.guard(mux))
}

func (a *app) announce(address net.Addr, ac access) {
	served := struct {
		URL string `json:"url"`
	}{"http://" + address.String() + "/"}
	report(a, served, func() { a.out.say("Serving the dashboard on %s until Ctrl-C.", served.URL) })
	_ = a.out.flush() // A failed write shows at the end.
	if !ac.isLoopback() {
		a.note("This is plain HTTP. Across a network that you do not trust, put TLS in front of it.")
	}
}

// serveUntil returns nil when ctx ends, since that is how a server is meant to stop.
func serveUntil(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends what outlasts the grace, such as a download.
	return server.Close()
}
