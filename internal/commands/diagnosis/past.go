package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
)

const (
	// playbackMargin is how far watch --at can seek before and after its time.
	playbackMargin = time.Hour
	// maxFrameAge is how long a snapshot of a recording stays valid.
	maxFrameAge = time.Minute
)

// historySourceFlags selects where past samples come from.
type historySourceFlags struct {
	RecordingPath string
	history       app.HistoryFlags
}

func (f *historySourceFlags) bind(flags *pflag.FlagSet, recordingHelp string) {
	f.history.Timeout = history.DefaultTimeout
	operation.TextFlag(flags, &f.RecordingPath, "from", "FILE", recordingHelp)
	operation.TextFlag(flags, &f.history.URL, "history", "URL", "read the past from this Prometheus server (default: history in the context)")
	operation.TextFlag(flags, &f.history.Cluster, "cluster", "NAME", "the cluster to read from Prometheus: its name, its job, or LABEL=VALUE")
	operation.DurationFlag(flags, &f.history.Timeout, "history-timeout", "timeout of each request to Prometheus")
}

func (f *historySourceFlags) validate() error {
	if f.RecordingPath != "" && f.history.URL+f.history.Cluster != "" {
		return errors.New("--from reads a recording, but --history and --cluster read Prometheus; remove one source")
	}
	return nil
}

// fetchHistory sets the vhost of query and runs it. It returns an error if the broker is the source and no longer has the time oldestNeeded.
func (f *historySourceFlags) fetchHistory(ctx context.Context, env *app.Env, query history.Query, oldestNeeded time.Time) (*history.History, *Monitor, error) {
	source, vhost, err := env.OpenHistory(ctx, f.history)
	if err != nil {
		return nil, nil, err
	}
	_, isBroker := source.(history.Broker)
	if isBroker && time.Since(oldestNeeded) > history.BrokerRetention+time.Minute {
		return nil, nil, fmt.Errorf("%s is outside the broker's retention of one hour; read a Prometheus server with --history URL, or a recording with --from FILE",
			history.FormatTime(oldestNeeded))
	}
	query.Vhost = vhost
	past, err := source.Fetch(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	options, err := env.NewOfflineClassifierOptions()
	return past, &Monitor{Scope: query.Scope, Options: options, isHistory: true}, err
}

// PastFlags holds --at, and the flags that select its source.
type PastFlags struct {
	historySourceFlags
	// At is zero if --at is not set.
	At time.Time
}

// Bind adds the flags to flags. recordingHelp is the help of --from.
func (f *PastFlags) Bind(flags *pflag.FlagSet, recordingHelp string) {
	f.bind(flags, recordingHelp)
	operation.PastTimeFlag(flags, &f.At, "at", "use the statistics of a past time: 3h, 03:10 (local), or RFC 3339")
}

// ValidateFlags returns an error for an invalid combination of flags.
func (f *PastFlags) ValidateFlags() error {
	if f.At.IsZero() && f.history.URL+f.history.Cluster != "" {
		return errors.New("--history and --cluster need a time; add --at, such as --at 3h")
	}
	return f.validate()
}

// fetchHistoryAround returns the history that the verdicts within margin of At need, and prints its warnings.
// It returns an error if a queue that scope names, or every queue in scope, has no sample near At.
func (f *PastFlags) fetchHistoryAround(ctx context.Context, env *app.Env, scope observe.Scope, margin time.Duration) (*history.History, *Monitor, error) {
	query := history.Query{Scope: scope, Start: f.At.Add(-margin - history.Lookback), End: f.At.Add(min(margin, max(0, time.Since(f.At))))}
	past, monitor, err := f.fetchHistory(ctx, env, query, f.At)
	if err != nil {
		return nil, nil, err
	}
	names := listQueueNames(past.BuildSnapshot(f.At))
	if len(names) == 0 {
		return nil, nil, fmt.Errorf("the history has %w at %s; the nearest are from %s to %s, so choose another time",
			history.ErrNoData, history.FormatTime(f.At), history.FormatTime(past.Start), history.FormatTime(past.End))
	}
	for _, warning := range past.Warnings {
		env.Notifyf("%s", warning)
	}
	return past, monitor, history.ValidatePatterns(scope, names)
}

func listQueueNames(snapshot *diagnose.Snapshot) (names []string) {
	for i := range snapshot.Queues {
		names = append(names, snapshot.Queues[i].Name)
	}
	return names
}

// findFrameIndex returns the index of the last snapshot at or before at.
func findFrameIndex(recording *observe.Recording, at time.Time) (int, error) {
	// Times are printed and typed in whole seconds.
	limit := at.Truncate(time.Second).Add(time.Second)
	index := sort.Search(recording.Len(), func(i int) bool { return !recording.FrameTime(i).Before(limit) }) - 1
	if index < 0 || at.Sub(recording.FrameTime(index)) > maxFrameAge {
		return 0, fmt.Errorf("the recording has %w at %s; %s", history.ErrNoData, history.FormatTime(at), describeRecordingRange(recording))
	}
	return index, nil
}

func describeRecordingRange(recording *observe.Recording) string {
	return fmt.Sprintf("choose a time from %s to %s", history.FormatTime(recording.FrameTime(0)), history.FormatTime(recording.FrameTime(recording.Len()-1)))
}

// SnapshotSequence is a list of snapshots, oldest first.
type SnapshotSequence interface {
	Len() int
	FrameTime(index int) time.Time
	SnapshotAt(index int) *diagnose.Snapshot
}

// Playback is what the TUI needs to play a recording or a history.
type Playback struct {
	Snapshots  SnapshotSequence
	Monitor    *Monitor
	StartIndex int
	// Hint says what the source lacks, or is "".
	Hint string
}

// OpenPlayback reads the recording of --from, or else the history around --at.
func (f *PastFlags) OpenPlayback(ctx context.Context, env *app.Env, monitorFlags *MonitorFlags) (Playback, error) {
	if f.RecordingPath == "" {
		past, monitor, err := f.fetchHistoryAround(ctx, env, monitorFlags.Scope(), playbackMargin)
		if err != nil {
			return Playback{}, err
		}
		timeline, index := history.NewTimeline(past, f.At.Add(-playbackMargin), f.At)
		return Playback{timeline, monitor, index, strings.Join(past.Warnings, " ")}, nil
	}
	recording, monitor, err := monitorFlags.NewPlayback(env, f.RecordingPath)
	if err != nil || f.At.IsZero() {
		return Playback{Snapshots: recording, Monitor: monitor}, err
	}
	index, err := findFrameIndex(recording, f.At)
	return Playback{Snapshots: recording, Monitor: monitor, StartIndex: index}, err
}
