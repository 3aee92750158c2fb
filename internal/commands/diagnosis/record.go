package diagnosis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// recordingStopBytes is the file size at which recording stops, so that the last snapshot cannot exceed the limit of the reader.
const recordingStopBytes = observe.MaxRecordingBytes * 3 / 4

// RecordOperation is the record command.
var RecordOperation = &operation.Operation{
	Use:     "record [PATTERN...]",
	Summary: "Save queue statistics to a file for diagnose or watch",
	Help: `Saves the last ten minutes of the broker's statistics. With --for, it continues to record for that
duration; Ctrl-C stops early and leaves a valid file. A recording contains no messages or passwords.`,
	Example: `spillway record --file incident.jsonl --for 10m
spillway watch --from incident.jsonl`,
	New: func() operation.Request { return &recordOptions{} },
}

type recordOptions struct {
	MonitorFlags
	path     string
	duration time.Duration
}

func (o *recordOptions) Bind(flags *pflag.FlagSet) {
	o.MonitorFlags.Bind(flags)
	operation.TextFlag(flags, &o.path, "file", "FILE", "output file; it must not exist")
	operation.DurationFlag(flags, &o.duration, "for", "duration of the recording")
}

func (o *recordOptions) ValidateFlags() error {
	if o.path == "" {
		return errors.New("--file is required; add it with the path of the output file")
	}
	return nil
}

// RecordResult is the result of record.
type RecordResult struct {
	File      string `json:"file"`
	Snapshots int    `json:"snapshots"`
	Queues    int    `json:"queues"`
}

// Print writes the result as one line.
func (r *RecordResult) Print(w io.Writer) {
	text.Printf(w, "Saved %s of %s; view them with `%s`.\n",
		text.FormatPlural(r.Snapshots, "snapshot"), text.FormatPlural(r.Queues, "queue"), text.ShellJoin("spillway", "watch", "--from", r.File))
}

func (o *recordOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	if err := disk.CheckCreatable(o.path); err != nil {
		return nil, err
	}
	monitor, err := o.NewMonitor(ctx, env.Env)
	if err != nil {
		return nil, err
	}
	run := &recordRun{env: env.Env, monitor: monitor, startTime: time.Now(), duration: o.duration, result: RecordResult{File: o.path}}
	err = monitor.pollSnapshots(ctx, env.Env, run.writeSnapshot)
	if run.file == nil {
		return nil, errors.Join(err, run.writeErr)
	}
	if err := errors.Join(run.writeErr, run.file.Sync(), run.file.Close()); err != nil {
		return nil, fmt.Errorf("cannot write recording %s: %w; free disk space and rerun the command", o.path, err)
	}
	if ctx.Err() != nil {
		return &run.result, nil // cancellation is a normal end of a recording
	}
	return &run.result, err
}

// recordRun is the state of one run of record.
type recordRun struct {
	env       *app.Env
	monitor   *Monitor
	startTime time.Time
	duration  time.Duration // --for, extended to samplingDuration if the broker keeps no history

	file     *os.File
	recorder *observe.Recorder
	writeErr error
	result   RecordResult
}

// writeSnapshot appends snapshot to the recording, and reports whether to continue polling.
func (r *recordRun) writeSnapshot(snapshot *diagnose.Snapshot, pollErr error) bool {
	if r.file == nil { // created after the first poll, so that an unreachable broker leaves no file
		r.writeErr = r.startRecording()
		if r.writeErr != nil {
			return false
		}
	}
	if pollErr == nil {
		r.writeErr = r.recorder.Add(snapshot)
		r.result.Snapshots++
		r.result.Queues = len(snapshot.Queues)
	}
	info, err := r.file.Stat()
	debuglog.IgnoreError("read recording size", err)
	if err == nil && info.Size() > recordingStopBytes {
		r.env.Notifyf("Recording stopped: the file is near the size limit of %s.", text.FormatBytes(observe.MaxRecordingBytes))
		return false
	}
	return r.writeErr == nil && time.Since(r.startTime) < r.duration
}

func (r *recordRun) startRecording() (err error) {
	r.file, err = disk.Create(r.result.File)
	if err != nil {
		return err
	}
	r.recorder, err = observe.NewRecorder(r.file)
	if err != nil {
		return err
	}
	if r.monitor.Observer.IsSampling() {
		r.duration = max(r.duration, samplingDuration)
	}
	if r.duration > 0 {
		r.env.Notifyf("Recording for %s; press Ctrl-C to stop.", text.FormatDuration(r.duration))
	}
	return nil
}
