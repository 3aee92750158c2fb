package diagnosis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// defaultIncidentRange is the default time from --since to --until.
const defaultIncidentRange = time.Hour

// IncidentsOperation is the incidents command.
var IncidentsOperation = &operation.Operation{
	Use:     "incidents [PATTERN...]",
	Summary: "List past incidents with their cause, start and end",
	Help: `Runs the classifier over a past range, and lists each period in which a queue was stalled, slow or in
a surge. It reads a Prometheus server, a recording, or else the broker's last hour. With Prometheus
or a recording it needs no broker. For the evidence, run diagnose with --at.`,
	Example: `spillway incidents
spillway incidents 'orders*' --since 24h --history http://prometheus:9090
spillway incidents --since 'yesterday 22:00' --until 06:00 --output json`,
	New: func() operation.Request { return &incidentsOptions{} },
}

type incidentsOptions struct {
	scopeFlags MonitorFlags
	historySourceFlags
	since, until time.Time
}

func (o *incidentsOptions) Bind(flags *pflag.FlagSet) {
	o.scopeFlags.bindScopeFlags(flags)
	o.bind(flags, "read a recording instead of a broker")
	operation.PastTimeFlag(flags, &o.since, "since", "start of the range: 3h, 03:10 (local), or RFC 3339 (default 1h before --until, or all of a recording)")
	operation.PastTimeFlag(flags, &o.until, "until", "end of the range (default now)")
}

func (o *incidentsOptions) ValidateFlags() error {
	if !o.until.IsZero() && !o.since.Before(o.until) {
		return errors.New("--since must be earlier than --until; a duration counts back from now, as in --since 4h --until 2h")
	}
	return o.validate()
}

func (o *incidentsOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	scan := o.scanHistory
	if o.RecordingPath != "" {
		scan = o.scanRecording
	}
	result, err := scan(ctx, env.Env)
	if err != nil {
		return nil, err
	}
	result.Since, result.Until = result.Since.UTC().Truncate(time.Second), result.Until.UTC().Truncate(time.Second)
	result.Warnings, result.showVhosts = append([]string{}, result.Warnings...), o.scopeFlags.AllVhosts
	return result, nil
}

func (o *incidentsOptions) scanHistory(ctx context.Context, env *app.Env) (*IncidentList, error) {
	until := cmp.Or(o.until, time.Now())
	since := cmp.Or(o.since, until.Add(-defaultIncidentRange))
	query := history.Query{Scope: o.scopeFlags.Scope(), Start: since.Add(-history.Lookback), End: until, OnlyBacklogs: true}
	past, monitor, err := o.fetchHistory(ctx, env, query, cmp.Or(o.since, until))
	if err != nil {
		return nil, err
	}
	if past.End.Before(since) {
		return nil, fmt.Errorf("the history has %w since %s; the newest is of about %s, so check the scrapes or set an earlier --since",
			history.ErrNoData, history.FormatTime(since), history.FormatTime(past.End))
	}
	incidents, err := past.FindIncidents(ctx, query.Scope, since, until, monitor.Options)
	warnings := slices.Concat(past.Warnings, past.DescribeGaps(since, until))
	return &IncidentList{Cluster: past.Cluster, Since: since, Until: until, Incidents: incidents, Warnings: warnings}, err
}

func (o *incidentsOptions) scanRecording(_ context.Context, env *app.Env) (*IncidentList, error) {
	recording, monitor, err := o.scopeFlags.NewPlayback(env, o.RecordingPath)
	if err != nil {
		return nil, err
	}
	covered := history.History{Start: recording.FrameTime(0), End: recording.FrameTime(recording.Len() - 1)}
	since, until := cmp.Or(o.since, covered.Start), cmp.Or(o.until, covered.End)
	if since.After(covered.End) || until.Before(covered.Start) {
		return nil, fmt.Errorf("the recording has %w in that range; %s", history.ErrNoData, describeRecordingRange(recording))
	}
	first := recording.SnapshotAt(0)
	err = history.ValidatePatterns(monitor.Scope, recording.ListQueueNames())
	if err != nil {
		return nil, err
	}
	incidents := history.FindRecordedIncidents(recording, monitor.Scope, since, until, monitor.Options)
	return &IncidentList{Cluster: first.Cluster, Since: since, Until: until, Incidents: incidents, Warnings: covered.DescribeGaps(since, until)}, nil
}

// IncidentList is the result of incidents.
type IncidentList struct {
	Cluster   string             `json:"cluster"`
	Since     time.Time          `json:"since"`
	Until     time.Time          `json:"until"`
	Incidents []history.Incident `json:"incidents"`
	// Warnings describe missing samples and counters. It is never nil.
	Warnings []string `json:"warnings"`

	showVhosts bool
}

// Print writes a table of the incidents, and then the warnings.
func (l *IncidentList) Print(w io.Writer) {
	var rows [][]string
	for _, incident := range l.Incidents {
		name, duration := incident.Queue, "ongoing"
		if l.showVhosts {
			name += " (" + incident.Vhost + ")"
		}
		if incident.End != nil {
			duration = text.FormatDuration(incident.End.Sub(incident.Start))
		}
		rows = append(rows, []string{name, string(incident.State), cmp.Or(string(incident.Cause), "-"), incident.Start.Format(time.DateTime), duration,
			text.FormatCount(incident.PeakDepth), text.FormatOptional(incident.MaxWaitSeconds, text.FormatSeconds)})
	}
	if len(rows) > 0 {
		text.WriteTable(w, []string{"QUEUE", "STATE", "CAUSE", "START (UTC)", ">DURATION", ">PEAK DEPTH", ">MAX WAIT"}, rows)
		text.Printf(w, "\n")
	}
	text.Printf(w, "%s on %s from %s to %s.\n", text.FormatPlural(len(rows), "incident"), l.Cluster, history.FormatTime(l.Since), history.FormatTime(l.Until))
	if len(rows) > 0 {
		deepest := slices.MaxFunc(l.Incidents, func(a, b history.Incident) int { return cmp.Compare(a.PeakDepth, b.PeakDepth) })
		text.Printf(w, "For the evidence, give diagnose the same source and a time, as in: %s\n",
			text.ShellJoin("spillway", "diagnose", "--at", history.FormatTime(deepest.PeakAt), deepest.Queue))
	}
	for _, warning := range l.Warnings {
		text.Printf(w, "\n%s\n", warning)
	}
}
