package auditlog

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/audit/report"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/observe"
)

const (
	// minClassificationStep is the interval of the broker's finest samples.
	minClassificationStep = 5 * time.Second
	// maxClassificationCount widens the step for a long range, so that a report takes seconds.
	maxClassificationCount = 3000
)

// completeFromHistory adds to result what its log lacks. A history failure is stated in the report, and only invalid flags are an error.
func (o *reportOptions) completeFromHistory(ctx context.Context, env *app.Env, result *report.Report) error {
	if !result.NeedsHistory() {
		return nil
	}
	if o.skipHistory {
		result.RecordHistoryFailure("History was not read, because of --no-history.")
		return nil
	}
	histories, err := o.fetchHistories(ctx, env, result)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_, isUsageError := errors.AsType[app.UsageError](err)
	if isUsageError {
		return err
	}
	result.AddHistory(histories)
	if err != nil {
		result.RecordHistoryFailure("History could not be read: " + endpoint.HidePasswords(err.Error()))
	}
	return nil
}

// fetchHistories returns the history of the queues of result. With an error, it also returns the vhosts that succeeded.
func (o *reportOptions) fetchHistories(ctx context.Context, env *app.Env, result *report.Report) (map[audit.Location]report.QueueHistory, error) {
	source, _, err := env.OpenHistory(ctx, o.historyFlags)
	if err != nil {
		return nil, err
	}
	config, err := env.LoadConfig()
	if err != nil {
		return nil, err
	}
	start, end := result.ComputeHistoryRange(time.Now())
	if !o.filter.Until.IsZero() && o.filter.Until.Before(end) {
		end = o.filter.Until
	}
	histories := map[audit.Location]report.QueueHistory{}
	var firstErr error
	for _, group := range groupByVhost(result.ListHistoryQueues()) {
		query := history.Query{Scope: observe.Scope{Patterns: group.queues}, Vhost: group.vhost, Start: start, End: end}
		fetched, err := group.fetchHistory(ctx, env, source, query)
		if err == nil {
			group.classifyHistory(histories, fetched, diagnose.Options{Limits: app.NewLimitsLookup(config)})
		} else if firstErr == nil {
			firstErr = err
		}
	}
	return histories, firstErr
}

// vhostQueues is the queues of a report that are in one vhost of one cluster.
type vhostQueues struct {
	cluster, vhost string
	queues         []string
}

func groupByVhost(locations []audit.Location) (groups []vhostQueues) {
	for _, location := range locations {
		index := slices.IndexFunc(groups, func(g vhostQueues) bool { return g.cluster == location.Cluster && g.vhost == location.Vhost })
		if index < 0 {
			index = len(groups)
			groups = append(groups, vhostQueues{cluster: location.Cluster, vhost: location.Vhost})
		}
		groups[index].queues = append(groups[index].queues, location.Queue)
	}
	return groups
}

// fetchHistory rejects the history of another broker. Prometheus may label the same cluster with any name, so a mismatch there is only a warning.
func (g vhostQueues) fetchHistory(ctx context.Context, env *app.Env, source history.Source, query history.Query) (*history.History, error) {
	fetched, err := source.Fetch(ctx, query)
	if err != nil {
		return nil, err
	}
	_, isBroker := source.(history.Broker)
	if fetched.Cluster != g.cluster && isBroker {
		return nil, fmt.Errorf("the log is of cluster %q, but the broker is %q; select that cluster with --context or --url", g.cluster, fetched.Cluster)
	}
	if fetched.Cluster != g.cluster && fetched.Cluster != "" {
		env.Notifyf("The log is of cluster %q, and Prometheus has %q. If they are different clusters, use --no-history.", g.cluster, fetched.Cluster)
	}
	for _, warning := range fetched.Warnings {
		env.Notifyf("%s", warning)
	}
	return fetched, nil
}

// classifyHistory adds the points and the successive verdicts of each queue of g to histories.
func (g vhostQueues) classifyHistory(histories map[audit.Location]report.QueueHistory, fetched *history.History, options diagnose.Options) {
	diagnoses := map[diagnose.Key][]report.Diagnosis{}
	var tracker diagnose.Tracker
	step := max(minClassificationStep, (fetched.End.Sub(fetched.Start) / maxClassificationCount).Round(time.Second))
	for at := fetched.Start; !at.After(fetched.End); at = at.Add(step) {
		for _, v := range tracker.Classify(fetched.BuildSnapshot(at), options) {
			diagnoses[v.Key()] = append(diagnoses[v.Key()], report.Diagnosis{Time: at, State: v.State, Cause: string(v.Cause), Summary: v.Summary, Since: v.Since})
		}
	}
	for _, series := range fetched.Queues {
		if !slices.Contains(g.queues, series.Name) {
			continue
		}
		queueHistory := report.QueueHistory{Diagnoses: diagnoses[series.Key()]}
		for _, point := range series.Points() {
			queueHistory.Points = append(queueHistory.Points, [4]float64{float64(point.At.Unix()), roundToTenth(point.In), roundToTenth(point.Out), point.Depth})
		}
		histories[audit.Location{Cluster: g.cluster, Vhost: g.vhost, Queue: series.Name}] = queueHistory
	}
}

func roundToTenth(value float64) float64 { return math.Round(value*10) / 10 }
