package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// DiagnoseOperation is the diagnose command.
var DiagnoseOperation = &operation.Operation{
	Use:     "diagnose [PATTERN...]",
	Summary: "Classify each backlog as slow, stalled or a surge, and show the cause",
	Help: `Reads the broker's statistics history and prints a verdict for each queue, most urgent first, with
its evidence and the commands to run next. Healthy queues, and empty ones too new for statistics,
are omitted unless they are named or --all is given. Similarly named queues with the same verdict
share one line; give that line's pattern to list them. Exits 3 if anything in --fail-on is found.`,
	Example: `spillway diagnose
spillway diagnose 'orders*' --output json
spillway diagnose --at 03:10 --history http://prometheus:9090
spillway diagnose --all-vhosts --exclude 'test.*' --fail-on stalled,overflowing,unroutable`,
	Formats: []string{"prometheus"},
	New:     func() operation.Request { return &diagnoseOptions{} },
}

type diagnoseOptions struct {
	MonitorFlags
	PastFlags
	showAll, follow bool
	failOn          failOnList
}

func (o *diagnoseOptions) Bind(flags *pflag.FlagSet) {
	o.MonitorFlags.Bind(flags)
	flags.BoolVar(&o.showAll, "all", false, "include healthy queues")
	flags.BoolVar(&o.follow, "follow", false, "keep running, and print a line whenever a verdict changes")
	o.PastFlags.Bind(flags, "read a recording instead of a broker")
	flags.Var(&operation.ListValue{TypeName: "LIST", Target: (*[]string)(&o.failOn), SplitsOnComma: true, ValidateItem: validateFailOnItem},
		"fail-on", "states, causes and finding codes that set exit code 3, or none (default slow,stalled,surge,unknown, and unroutable if recent)")
}

func (o *diagnoseOptions) ValidateFlags() error {
	if o.follow && !o.At.IsZero() {
		return errors.New("--at and --follow exclude each other; to list past changes, run `spillway incidents`")
	}
	return o.PastFlags.ValidateFlags()
}

func (o *diagnoseOptions) shouldShow(v *diagnose.Verdict) bool {
	isNewAndEmpty := v.TooNew && (v.Ready == nil || *v.Ready == 0)
	return o.showAll || o.Scope().HasExactName(v.Name) || v.State != diagnose.Healthy && !isNewAndEmpty
}

func (o *diagnoseOptions) shouldFail(v *diagnose.Verdict) bool {
	if v.IsIgnored || v.TooNew && !o.Scope().HasExactName(v.Name) {
		return false
	}
	return o.failOn.matchesVerdict(v)
}

func (o *diagnoseOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	if o.RecordingPath != "" {
		return o.diagnoseRecording(env)
	}
	if !o.At.IsZero() {
		return o.diagnoseHistory(ctx, env)
	}
	monitor, err := o.NewMonitor(ctx, env.Env)
	if err != nil {
		return nil, err
	}
	if o.follow {
		changes := newChangeEmitter(o, env, monitor)
		err := monitor.pollSnapshots(ctx, env.Env, func(snapshot *diagnose.Snapshot, _ error) bool {
			changes.emitChanges(snapshot)
			return true
		})
		if ctx.Err() != nil {
			return nil, nil // cancellation is the normal end of --follow
		}
		return nil, err
	}
	snapshot, verdicts, err := monitor.fetchVerdicts(ctx, env.Env)
	if err != nil {
		return nil, err
	}
	return o.buildResult(snapshot, verdicts, monitor.DetectFindings(snapshot, verdicts))
}

func (o *diagnoseOptions) diagnoseRecording(env *operation.Invocation) (operation.Result, error) {
	recording, monitor, err := o.NewPlayback(env.Env, o.RecordingPath)
	if err != nil {
		return nil, err
	}
	if o.follow {
		changes := newChangeEmitter(o, env, monitor)
		for i := range recording.Len() {
			snapshot := recording.SnapshotAt(i)
			changes.emitChanges(snapshot)
		}
		return nil, nil
	}
	index := recording.Len() - 1
	if !o.At.IsZero() {
		index, err = findFrameIndex(recording, o.At)
		if err != nil {
			return nil, err
		}
	}
	snapshot := recording.SnapshotAt(index)
	var names []string
	for _, queue := range snapshot.Queues {
		names = append(names, queue.Name)
	}
	for _, pattern := range o.Patterns {
		if !text.IsGlob(pattern) && !slices.Contains(names, pattern) {
			return nil, fmt.Errorf("no queue %q in the recording; %s", pattern, text.SuggestName(pattern, names, "list its queues with --all and no pattern"))
		}
	}
	verdicts := monitor.Classify(snapshot)
	return o.buildResult(snapshot, verdicts, monitor.DetectFindings(snapshot, verdicts))
}

func (o *diagnoseOptions) diagnoseHistory(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	past, monitor, err := o.fetchHistoryAround(ctx, env.Env, o.Scope(), 0)
	if err != nil {
		return nil, err
	}
	snapshot := past.BuildSnapshot(o.At)
	env.Notifyf("Verdicts as of %s. The advice applies to that time.", history.FormatTime(snapshot.At))
	verdicts := monitor.Classify(snapshot)
	return o.buildResult(snapshot, verdicts, monitor.DetectFindings(snapshot, verdicts))
}

// buildResult returns the Diagnosis, with a CheckFailedError if a listed queue or a finding matches --fail-on.
func (o *diagnoseOptions) buildResult(snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict, findings []diagnose.Finding) (operation.Result, error) {
	if len(verdicts) == 0 {
		for _, pattern := range o.Patterns {
			if err := text.ValidateGlob(pattern); err != nil {
				return nil, app.UsageError{Err: err}
			}
		}
	}
	result := NewDiagnosis(snapshot, verdicts, o.shouldShow)
	result.showVhosts, result.scope = o.AllVhosts, o.Scope()
	result.Findings = append(result.Findings, findings...)
	if slices.ContainsFunc(result.Queues, o.shouldFail) || slices.ContainsFunc(findings, o.failOn.matchesFinding) {
		return result, operation.CheckFailedError("")
	}
	return result, nil
}

// Diagnosis is the result of diagnose.
type Diagnosis struct {
	At      time.Time              `json:"at"`
	Cluster string                 `json:"cluster"`
	Alarms  []string               `json:"alarms"`
	Counts  map[diagnose.State]int `json:"counts,omitempty"` // includes the queues in scope that Queues omits
	Queues  []*diagnose.Verdict    `json:"queues"`
	// Findings belong to no single queue. It is never nil.
	Findings []diagnose.Finding `json:"findings"`

	allVerdicts               []*diagnose.Verdict
	scope                     observe.Scope
	showVhosts, isChangeEvent bool
}

// NewDiagnosis counts all verdicts and lists those that shouldShow accepts. A nil shouldShow accepts all.
func NewDiagnosis(snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict, shouldShow func(*diagnose.Verdict) bool) *Diagnosis {
	result := &Diagnosis{
		At: snapshot.At, Cluster: snapshot.Cluster, Alarms: append([]string{}, snapshot.Alarms...),
		Queues: []*diagnose.Verdict{}, Findings: []diagnose.Finding{}, Counts: map[diagnose.State]int{}, allVerdicts: verdicts,
	}
	for _, verdict := range verdicts {
		result.Counts[verdict.State]++
		if shouldShow == nil || shouldShow(verdict) {
			result.Queues = append(result.Queues, verdict)
		}
	}
	return result
}
