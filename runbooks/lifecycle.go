package runbooks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
)

// startStepName is the step name of the audit record that marks the start of a run.
const startStepName = "start"

// startRun acquires the run lock and records the start. The caller must call release when the run ends.
func (r *runner) startRun(isResume bool) (release func(), err error) {
	release, err = r.Log.AcquireRunLock(r.ID)
	if err != nil && isResume {
		debuglog.IgnoreError("acquire run lock", err)
		return nil, &action.RefusalError{Guard: action.GuardLocked, Text: "run " + r.ID + " is still running; wait for it to end"}
	}
	if err != nil {
		return nil, err
	}
	if isResume {
		err = r.loadProgress()
	}
	if err == nil {
		err = r.saveState(r.Log.Dir)
	}
	if err == nil {
		err = r.logStep(startStepName, statusStarted, r.Name)
	}
	if err != nil {
		release()
		return nil, err
	}
	r.Notify(fmt.Sprintf("Run %s of runbook %s, incident %s.", r.ID, r.Name, r.Incident))
	return release, nil
}

// loadProgress reads from the audit log which actions and programs the run started before the resume.
func (r *runner) loadProgress() error {
	timeline, err := r.Log.Store().ReadRun(r.ID)
	if err != nil {
		return err
	}
	for _, event := range timeline.Events {
		switch {
		case event.Run != r.ID || event.Step == "":
		case event.Type == audit.ActionEvent && event.Status != audit.Refused:
			r.earlierActions[event.Step] = append(r.earlierActions[event.Step], event)
			r.hasChanges, r.result.Changed = true, true
		case event.Type == string(audit.Step) && event.Status == statusStarted && event.Step != startStepName:
			r.hasEarlierProgram = true
		}
	}
	return nil
}

// setFinalStatus sets the status of the run and returns its error. Exit code 4 means that nothing was changed, so a refusal after a
// change becomes exit code 5.
func (r *runner) setFinalStatus(ctx context.Context, err error) error {
	refused := operation.ExitCode(err) == operation.ExitRefused
	switch {
	case err == nil && r.opts.DryRun:
		r.result.Status = audit.DryRun
	case err == nil:
	case refused && (!r.hasChanges || r.opts.DryRun):
		r.result.Status = audit.Refused
	case r.opts.DryRun:
		r.result.Status = statusFailed
	default:
		r.result.Status = audit.Stopped
		if ctx.Err() != nil || r.hasChanges && operation.ExitCode(err) != operation.ExitCheckFailed {
			err = newIncompleteError(err)
		}
	}
	if err != nil {
		r.result.Error = new(err.Error())
	}
	return err
}

// newIncompleteError converts err to exit code 5. The message of an unconfirmed refusal states that
// nothing was changed, which is false after an earlier step, so only its reason is kept.
func newIncompleteError(err error) error {
	message := err.Error()
	refusal, isRefusal := errors.AsType[*action.RefusalError](err)
	if isRefusal && refusal.Guard == action.GuardUnconfirmed {
		message = strings.Replace(message, refusal.Error(), refusal.Text, 1)
	}
	return &action.IncompleteError{Err: errors.New(message)}
}
