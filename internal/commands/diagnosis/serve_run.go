package diagnosis

import (
	"context"
	"errors"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/exporter"
	"github.com/spillway-mq/spillway/internal/wait"
)

// maxReconnectDelay caps the delay after a failed poll, unless --interval is longer, so that spillway_up follows a recovery promptly.
const maxReconnectDelay = 5 * time.Second

// serveRun is the state of one run of serve. Only the goroutine of pollUntilCanceled uses it.
type serveRun struct {
	env      *app.Env
	selected config.Context
	client   *broker.Client
	monitor  *Monitor
	alerts   *alertDispatcher

	// cluster is the value of the cluster label. It is set once, because an unnamed cluster reports the name of the node that answers.
	cluster string
	// cachedCluster is the cluster label of an earlier run, or "". It is used until a poll succeeds.
	cachedCluster string
	lastSuccessAt time.Time
	isFailing     bool
}

// pollResult is the outcome of one poll.
type pollResult struct {
	// diagnosis is nil until a poll succeeds. After a failed poll it classifies the last successful snapshot.
	diagnosis             *Diagnosis
	startedAt, finishedAt time.Time
	// err contains no secret.
	err error
}

func newServeRun(ctx context.Context, options *serveOptions, env *app.Env) (*serveRun, error) {
	monitor, err := options.NewMonitor(ctx, env)
	if err != nil {
		return nil, err
	}
	monitor.Observer.EnableCounters()
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	selected, err := env.SelectContext()
	if err != nil {
		return nil, err
	}
	clients, err := options.newAlertmanagerClients()
	if err != nil {
		return nil, err
	}
	return &serveRun{
		env: env, selected: selected, client: environment.Client, monitor: monitor,
		alerts:  newAlertDispatcher(env, clients, monitor, environment.Client.Vhost, selected.Name),
		cluster: options.cluster, cachedCluster: env.LoadClusterLabel(environment.Client.Address),
	}, nil
}

// pollUntilCanceled publishes the result of each poll to server and to the Alertmanagers. It returns nil when ctx ends.
// It returns an error if the credentials, the vhost or a queue name are wrong at startup. Every other failure is retried.
func (r *serveRun) pollUntilCanceled(ctx context.Context, server *exporter.Server) error {
	for {
		startedAt := time.Now()
		snapshot, pollErr := r.monitor.Poll(ctx)
		if ctx.Err() != nil {
			return nil
		}
		isLoginError := errors.Is(pollErr, brokererr.ErrLogin)
		if r.lastSuccessAt.IsZero() && !r.isFailing && (isLoginError || errors.Is(pollErr, brokererr.ErrNotFound)) {
			return pollErr
		}
		result := r.recordPoll(startedAt, snapshot, pollErr)
		r.alerts.dispatchAlerts(result, r.selectClusterLabel())
		documents, err := r.renderDocuments(result)
		if err != nil {
			return err
		}
		server.Publish(documents)
		if isLoginError && r.client.Tokens == nil {
			r.refreshCredentials(ctx)
		}
		if wait.Sleep(ctx, r.computePollDelay()) != nil {
			return nil
		}
	}
}

// recordPoll classifies snapshot, which may be nil, and prints a line if the broker was lost or has recovered.
func (r *serveRun) recordPoll(startedAt time.Time, snapshot *diagnose.Snapshot, pollErr error) pollResult {
	result := pollResult{startedAt: startedAt, finishedAt: time.Now()}
	if pollErr == nil {
		r.lastSuccessAt = result.finishedAt
	} else {
		result.err = errors.New(r.client.Redact(endpoint.HidePasswords(pollErr.Error())))
	}
	switch {
	case pollErr != nil && !r.isFailing:
		r.env.Notifyf("Cannot read the broker: %v. Retrying with backoff.", result.err)
	case pollErr == nil && r.isFailing:
		r.env.Notifyf("The broker responds again.")
	}
	r.isFailing = pollErr != nil
	if snapshot == nil {
		return result
	}
	if r.cluster == "" {
		r.cluster = snapshot.Cluster
		r.env.StoreClusterLabel(r.client.Address, r.cluster)
	}
	verdicts := r.monitor.Classify(snapshot)
	result.diagnosis = NewDiagnosis(snapshot, verdicts, nil)
	result.diagnosis.Findings = append(result.diagnosis.Findings, r.monitor.DetectFindings(snapshot, verdicts)...)
	return result
}

// selectClusterLabel returns the cluster label. It is the broker's host if no run has ever read the cluster name.
func (r *serveRun) selectClusterLabel() string {
	switch {
	case r.cluster != "":
		return r.cluster
	case r.cachedCluster != "":
		return r.cachedCluster
	}
	return r.client.Host()
}

// refreshCredentials resolves the credentials of the context again, since a password may be rotated. A token source refreshes itself.
func (r *serveRun) refreshCredentials(ctx context.Context) {
	env := *r.env
	env.AskPassword = nil
	client, err := env.NewClient(ctx, r.selected)
	if err != nil {
		debuglog.IgnoreError("refresh credentials", err)
		return
	}
	client.Vhost = r.client.Vhost
	r.client = client
	r.monitor.Observer.SetClient(client)
}

func (r *serveRun) computePollDelay() time.Duration {
	if r.isFailing {
		return min(r.monitor.NextDelay(), max(r.monitor.Interval, maxReconnectDelay))
	}
	return r.monitor.NextDelay()
}
