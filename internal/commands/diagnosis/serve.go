package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/internal/exporter"
	"github.com/spillway-mq/spillway/internal/exporter/alerting"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	defaultListenAddress = "127.0.0.1:9877"
	// serveGCPercent trades CPU for memory. The process is idle between polls, so extra collections cost little.
	serveGCPercent = 50
)

// ServeOperation is the serve command.
var ServeOperation = &operation.Operation{
	Use:     "serve [PATTERN...]",
	Summary: "Export verdicts to Prometheus, and send alerts to Alertmanager",
	Help: `Runs until it receives a signal, and only reads from the broker. /metrics has the verdicts and counters
for Prometheus, /api/v1/queues has the JSON of diagnose --all, and /healthz returns 200. A request
never causes a poll. With --alertmanager, each incident is one alert with its cause, evidence and
next command, and an unreachable broker is another alert.`,
	Example: `spillway serve --all-vhosts
spillway serve 'orders*' --alertmanager http://alertmanager.example.com:9093`,
	New: func() operation.Request { return &serveOptions{} },
}

type serveOptions struct {
	MonitorFlags
	listenAddress, webConfigPath, cluster string
	alertmanagerURLs                      []string
}

func (o *serveOptions) Bind(flags *pflag.FlagSet) {
	o.MonitorFlags.Bind(flags)
	o.listenAddress = defaultListenAddress
	operation.TextFlag(flags, &o.listenAddress, "listen", "HOST:PORT", "address of the HTTP server")
	operation.TextFlag(flags, &o.webConfigPath, "web.config.file", "FILE", "Prometheus web config that enables TLS or basic authentication")
	operation.ListFlag(flags, &o.alertmanagerURLs, "alertmanager", "URL", "send alerts to this Alertmanager; repeat for each member of its cluster")
	operation.TextFlag(flags, &o.cluster, "cluster", "NAME", "value of the cluster label; by default the broker's cluster name")
}

func (o *serveOptions) ValidateFlags() error {
	if !isValidListenAddress(o.listenAddress) {
		return fmt.Errorf("invalid --listen address %q; use HOST:PORT, such as %s", o.listenAddress, defaultListenAddress)
	}
	for _, pattern := range o.Patterns {
		if err := text.ValidateGlob(pattern); err != nil {
			return err
		}
	}
	_, err := o.newAlertmanagerClients()
	return err
}

func isValidListenAddress(address string) bool {
	_, port, splitErr := net.SplitHostPort(address)
	_, parseErr := strconv.ParseUint(port, 10, 16)
	return errors.Join(splitErr, parseErr) == nil
}

// newAlertmanagerClients returns one client for each distinct address in --alertmanager.
func (o *serveOptions) newAlertmanagerClients() ([]*alerting.Client, error) {
	var clients []*alerting.Client
	for _, rawURL := range o.alertmanagerURLs {
		client, err := alerting.NewClient(rawURL)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(clients, func(other *alerting.Client) bool { return other.Address() == client.Address() }) {
			clients = append(clients, client)
		}
	}
	return clients, nil
}

func (o *serveOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(serveGCPercent)
	}
	run, err := newServeRun(ctx, o, env.Env)
	if err != nil {
		return nil, err
	}
	initial, err := run.renderDocuments(pollResult{err: errors.New("the first poll of the broker has not finished; retry the request")})
	if err != nil {
		return nil, err
	}
	server, err := exporter.Listen(ctx, o.listenAddress, o.webConfigPath, initial)
	if err != nil {
		return nil, err
	}
	env.Notifyf("Listening on %s: /metrics, /api/v1/queues and /healthz.", server.Address())
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Serve(groupCtx) })
	group.Go(func() error { return run.pollUntilCanceled(groupCtx, server) })
	for _, sender := range run.alerts.senders {
		group.Go(func() error {
			sender.Run(groupCtx)
			return nil
		})
	}
	return nil, group.Wait()
}
