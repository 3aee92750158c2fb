package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/tui"
)

func newWatchOperation(c *console) *operation.Operation {
	return &operation.Operation{
		Use:     "watch [PATTERN...]",
		Summary: "Open the TUI: live verdicts, charts and actions",
		Help:    "On a terminal, `spillway` with no command does the same. Press ? for the keys. Verdict changes are written to the audit log.",
		Example: "spillway watch 'orders*'\nspillway watch --from incident.jsonl\nspillway watch --at 3h --history http://prometheus:9090",
		New:     func() operation.Request { return &watchRequest{canShowTUI: c.canShowTUI} },
	}
}

type watchRequest struct {
	tui.Options
	past       diagnosis.PastFlags
	canShowTUI bool
}

func (r *watchRequest) Bind(f *pflag.FlagSet) {
	r.MonitorFlags.Bind(f)
	r.past.Bind(f, "play a recording instead of reading a broker")
	operation.TextFlag(f, &r.Incident, "incident", "ID", "the incident ID for the audit records of verdicts and actions")
}

func (r *watchRequest) ValidateFlags() error {
	if !r.canShowTUI {
		return errors.New("watch needs a terminal; in a script, use `spillway diagnose --follow`")
	}
	return r.past.ValidateFlags()
}

func (r *watchRequest) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	r.Env = env.Env
	if r.past.RecordingPath != "" || !r.past.At.IsZero() {
		playback, err := r.past.OpenPlayback(ctx, env.Env, &r.MonitorFlags)
		if err != nil {
			return nil, err
		}
		r.Recording, r.Monitor, r.Start, r.Hint = playback.Snapshots, playback.Monitor, playback.StartIndex, playback.Hint
		r.ShowsClock = !r.past.At.IsZero()
	}
	return nil, tui.Run(ctx, r.Options)
}
