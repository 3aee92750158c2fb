package app

import (
	"cmp"
	"context"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/history"
)

// HistoryFlags overrides the history settings of the context.
type HistoryFlags struct {
	URL, Cluster string
	// Timeout bounds each request to Prometheus. 0 means history.DefaultTimeout.
	Timeout time.Duration
}

// OpenHistory returns the Prometheus server of flags or of the context, or else the broker's last hour. It also returns the selected vhost.
// For a Prometheus server, it does not contact the broker or read its credentials.
func (e *Env) OpenHistory(ctx context.Context, flags HistoryFlags) (source history.Source, vhost string, err error) {
	selected, defaultVhost, err := e.selectContextAndVhost()
	if err != nil {
		return nil, "", err
	}
	if flags.URL != "" || selected.History != "" {
		source, err = e.openPrometheus(ctx, flags, selected)
		return source, cmp.Or(e.Vhost, defaultVhost), err
	}
	if flags.Cluster != "" {
		return nil, "", NewUsageError("--cluster selects a cluster in Prometheus; add --history URL")
	}
	environment, err := e.ResolveEnvironment(ctx)
	if err != nil {
		return nil, "", err
	}
	return history.Broker{Client: environment.Client}, environment.Client.Vhost, nil
}

func (e *Env) selectContextAndVhost() (selected config.Context, defaultVhost string, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	selected, err = e.SelectContext()
	if err != nil {
		return selected, "", err
	}
	endpoints, err := selected.ParseEndpoints()
	return selected, endpoints.Vhost, err
}

func (e *Env) openPrometheus(ctx context.Context, flags HistoryFlags, selected config.Context) (_ history.Source, err error) {
	settings := history.PrometheusConfig{
		URL: cmp.Or(flags.URL, selected.History), Cluster: flags.Cluster, Timeout: flags.Timeout,
		Token: e.LookupVariable("SPILLWAY_HISTORY_TOKEN"), Password: e.LookupVariable("SPILLWAY_HISTORY_PASSWORD"),
	}
	// The context's credentials and cluster belong to its own server only.
	isContextServer := settings.URL == selected.History
	if isContextServer {
		settings.Cluster = cmp.Or(settings.Cluster, selected.HistoryCluster)
	}
	if isContextServer && settings.Token == "" && settings.Password == "" {
		settings.Token, settings.Password, err = selected.ResolveHistorySecrets(ctx)
		if err != nil {
			return nil, err
		}
	}
	if e.RegisterRedactor != nil {
		e.RegisterRedactor(endpoint.Address{Login: endpoint.Login{Password: cmp.Or(settings.Token, settings.Password)}}.Redact)
	}
	source, err := history.NewPrometheus(settings)
	if err != nil {
		return nil, UsageError{Err: err}
	}
	return source, nil
}

// NewOfflineClassifierOptions returns the classifier options of the config. It does not contact the broker.
func (e *Env) NewOfflineClassifierOptions() (diagnose.Options, error) {
	_, defaultVhost, err := e.selectContextAndVhost()
	if err != nil {
		return diagnose.Options{}, err
	}
	return diagnose.Options{Limits: NewLimitsLookup(e.config), Flags: e.newConnectionFlagFormatter(defaultVhost)}, nil
}
