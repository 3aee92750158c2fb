// Package diagnosis defines the commands that read queue statistics: diagnose, consumers, wait, record and capacity.
package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// defaultPollInterval is the default of --interval. The management API updates its samples every 5 s.
	defaultPollInterval = 2 * time.Second
	// minPollInterval limits the load that a small --interval puts on the management API.
	minPollInterval = 200 * time.Millisecond
	// samplingDuration is the time for which a broker without history is sampled before the first verdict.
	samplingDuration = 20 * time.Second
	// samplingProgressInterval is the minimum time between two progress lines during sampling.
	samplingProgressInterval = 4 * time.Second
	// minRemainingSampling is the remaining time below which another poll is not worth its delay.
	minRemainingSampling = time.Second
)

// MonitorFlags holds the flags of every command that reads queue statistics.
type MonitorFlags struct {
	Patterns   []string
	Excludes   []string
	AllVhosts  bool
	Prometheus []string
	Interval   time.Duration
}

// Bind adds the flags and the argument "pattern" to flags.
func (o *MonitorFlags) Bind(flags *pflag.FlagSet) {
	o.bindScopeFlags(flags)
	o.bindSourceFlags(flags)
}

func (o *MonitorFlags) bindScopeFlags(flags *pflag.FlagSet) {
	flags.Var(&operation.ListValue{TypeName: operation.QueueKind, Target: &o.Patterns, ValidateItem: validatePattern}, "pattern", "queue names or globs")
	flags.Var(&operation.ListValue{TypeName: "PATTERN", Target: &o.Excludes, ValidateItem: validateExcludePattern},
		"exclude", "omit the queues that match this name or glob; may be repeated")
	flags.BoolVar(&o.AllVhosts, "all-vhosts", false, "include every vhost that the user can access")
}

func validatePattern(pattern string) error {
	if pattern == "" {
		return errors.New("the pattern is empty; check the shell variable that supplies it")
	}
	return nil
}

func validateExcludePattern(pattern string) error {
	if pattern == "" {
		return validatePattern(pattern)
	}
	return text.ValidateGlob(pattern)
}

func (o *MonitorFlags) bindSourceFlags(flags *pflag.FlagSet) {
	o.Interval = defaultPollInterval
	operation.ListFlag(flags, &o.Prometheus, "prometheus", "URL", "read counters from a node's Prometheus plugin; repeat for each node")
	operation.DurationFlag(flags, &o.Interval, "interval", "minimum time between two polls")
}

// Scope returns the queues that the flags select.
func (o *MonitorFlags) Scope() observe.Scope {
	return observe.Scope{Patterns: o.Patterns, Excludes: o.Excludes, AllVhosts: o.AllVhosts}
}

// Monitor polls a broker and classifies the queues in each snapshot.
type Monitor struct {
	observe.Poller
	Scope   observe.Scope
	Options diagnose.Options
	tracker diagnose.Tracker
	// isHistory is set if the snapshots are built from stored samples.
	isHistory bool
}

// NewMonitor returns a Monitor for the broker of env.
func (o *MonitorFlags) NewMonitor(ctx context.Context, env *app.Env) (*Monitor, error) {
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	endpoints := o.Prometheus
	if len(endpoints) == 0 {
		endpoints = environment.Context.Prometheus
	}
	scope := o.Scope()
	scope.Prometheus, err = parseEndpoints(endpoints)
	if err != nil {
		return nil, err
	}
	poller := observe.Poller{Observer: observe.New(environment.Client, scope), Interval: max(o.Interval, minPollInterval)}
	return &Monitor{Poller: poller, Scope: scope, Options: environment.ClassifierOptions}, nil
}

// Classify returns the debounced verdicts of the queues in scope, most severe first.
func (m *Monitor) Classify(snapshot *diagnose.Snapshot) []*diagnose.Verdict {
	verdicts := slices.DeleteFunc(m.tracker.Classify(snapshot, m.Options), func(v *diagnose.Verdict) bool { return !m.Scope.Match(v.Name) })
	if m.isHistory {
		history.ExplainMissingData(snapshot, verdicts)
	}
	return verdicts
}

// DetectFindings returns the findings of snapshot. verdicts is the result of Classify for it.
func (m *Monitor) DetectFindings(snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict) []diagnose.Finding {
	return diagnose.DetectFindings(snapshot, verdicts, m.Options)
}

// Reset discards the debounce state. Call it when the next snapshot does not follow the previous one in time.
func (m *Monitor) Reset() { m.tracker = diagnose.Tracker{} }

// pollSnapshots calls visit with each snapshot until visit returns false or ctx ends. After the first successful poll,
// a failure other than a rejected login is reported and retried: visit gets the stale snapshot, whose verdicts become unknown.
func (m *Monitor) pollSnapshots(ctx context.Context, env *app.Env, visit func(snapshot *diagnose.Snapshot, pollErr error) bool) error {
	isFailing := false
	for {
		snapshot, err := m.Poll(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case snapshot == nil, errors.Is(err, brokererr.ErrLogin):
			return err
		case err != nil && !isFailing:
			env.Notifyf("%v. Retrying with backoff.", err)
		}
		isFailing = err != nil
		if !visit(snapshot, err) {
			return nil
		}
		delay := m.NextDelay()
		if m.Observer.IsSampling() && !isFailing {
			delay = min(delay, m.Observer.NextSampleDelay())
		}
		if err := wait.Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

// fetchVerdicts classifies the queues once, without debouncing. It uses the broker's history,
// or samples for up to samplingDuration if the broker keeps none.
func (m *Monitor) fetchVerdicts(ctx context.Context, env *app.Env) (snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict, err error) {
	startTime := time.Now()
	var lastProgressTime time.Time
	var lastPollErr error
	err = m.pollSnapshots(ctx, env, func(latest *diagnose.Snapshot, pollErr error) bool {
		m.Reset()
		snapshot, lastPollErr = latest, pollErr
		verdicts = m.Classify(latest)
		remaining := samplingDuration - time.Since(startTime)
		if pollErr != nil || !m.Observer.IsSampling() || !slices.ContainsFunc(verdicts, needsMoreSamples) || remaining < minRemainingSampling {
			return false
		}
		if time.Since(lastProgressTime) > samplingProgressInterval {
			lastProgressTime = time.Now()
			env.Notifyf("The broker provides no history, so its statistics are being sampled: %s remaining.", text.FormatDuration(remaining.Round(time.Second)))
		}
		return true
	})
	if err != nil {
		return snapshot, verdicts, err
	}
	return snapshot, verdicts, lastPollErr
}

// needsMoreSamples reports whether v depends on rates. One sample is enough to detect
// a queue without consumers, a broker fault, a parked queue or a healthy queue without a publish rate.
func needsMoreSamples(v *diagnose.Verdict) bool {
	return v.Cause != diagnose.NoConsumers && v.Cause != diagnose.Broker && v.State != diagnose.Parked && (v.State != diagnose.Healthy || v.InRate != nil)
}

// NewPlayback reads the recording at path, and returns it with a Monitor that classifies its snapshots.
func (o *MonitorFlags) NewPlayback(env *app.Env, path string) (*observe.Recording, *Monitor, error) {
	file, err := disk.Open("recording", path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	recording, err := observe.ReadRecording(file)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	if recording.IsTruncated {
		env.Notifyf("Recording %s is truncated; reading it up to the last complete snapshot.", path)
	}
	config, err := env.LoadConfig()
	if err != nil {
		return nil, nil, err
	}
	return recording, &Monitor{Scope: o.Scope(), Options: diagnose.Options{Limits: app.NewLimitsLookup(config)}}, nil
}

func parseEndpoints(rawURLs []string) ([]*url.URL, error) {
	var endpoints []*url.URL
	for _, rawURL := range rawURLs {
		parsed, err := url.Parse(rawURL)
		if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
			// The URL may contain a password, so the error does not repeat it.
			return nil, app.NewUsageError("invalid Prometheus endpoint; use an http or https URL such as http://node-1:15692")
		}
		endpoints = append(endpoints, parsed)
	}
	return endpoints, nil
}
