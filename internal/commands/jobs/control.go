package jobs

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/jobcontrol"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// stopTimeout is how long a stopped job may take to requeue its unacked messages and release its lock.
	stopTimeout = 30 * time.Second
	// stopPollInterval limits the load on the management API: each poll lists the vhost's queues.
	stopPollInterval = 200 * time.Millisecond
)

// The commands that control a running action.
var (
	PauseOperation  = newControlOperation(jobcontrol.Pause, "Pause a running action, from any machine")
	ResumeOperation = newControlOperation(jobcontrol.Resume, "Resume a paused action")
	StopOperation   = newControlOperation(jobcontrol.Stop, "Stop a running action cleanly, from any machine")
)

func newControlOperation(command jobcontrol.Command, summary string) *operation.Operation {
	name := "jobs " + string(command)
	return &operation.Operation{Use: name + " ID", Summary: summary, Example: "spillway " + name + " k3v7q2mxab",
		New: func() operation.Request { return &controlRequest{command: command} }}
}

func newSender(environment *action.Environment) jobcontrol.Sender {
	return jobcontrol.Sender{Client: environment.Client, Name: environment.Identity.Actor + " on " + environment.Identity.Machine}
}

type controlRequest struct {
	command jobcontrol.Command
	jobID   string
}

func (r *controlRequest) Bind(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &r.jobID, "id", "ID", "the action's ID, as `jobs` shows it")
}

func (r *controlRequest) Run(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	environment, err := invocation.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	if environment.Context.ReadOnly {
		return nil, &action.RefusalError{Guard: action.GuardReadOnly, Text: environment.Context.DescribeReadOnly()}
	}
	holder, err := fetchLockHolder(ctx, environment.Client, r.jobID)
	if err != nil {
		return nil, err
	}
	if holder == nil {
		return nil, fmt.Errorf("no action %q is running in vhost %s; run `spillway jobs` to list the running actions", r.jobID, environment.Client.Vhost)
	}
	description := fmt.Sprintf("%s of %s (%s)", holder.Action, holder.Queue, r.jobID)
	if holder.LeaseName != "" {
		return r.stopLeaseHolder(ctx, environment.Client, holder.LeaseName, description)
	}
	progressByJob, err := newSender(environment).SendCommand(ctx, r.command, r.jobID)
	if err != nil {
		return nil, err
	}
	_, hasReplied := progressByJob[r.jobID]
	switch {
	case r.command != jobcontrol.Stop && hasReplied:
		return operation.NewMessageResult("The %s is %sd.", description, string(r.command)), nil
	case r.command == jobcontrol.Stop && waitForLockRelease(ctx, environment.Client, r.jobID):
		return operation.NewMessageResult("The %s has stopped.", description), nil
	}
	return nil, &action.IncompleteError{Err: fmt.Errorf("the %s has not confirmed the %s command; check its status with `spillway jobs`", description, r.command)}
}

// stopLeaseHolder stops a job that has no AMQP connection, and so receives no command.
func (r *controlRequest) stopLeaseHolder(ctx context.Context, client *broker.Client, leaseName, description string) (operation.Result, error) {
	if r.command != jobcontrol.Stop {
		return nil, fmt.Errorf("the %s has no AMQP connection, so it cannot %s; use `spillway jobs stop`", description, r.command)
	}
	if err := client.DeleteQueue(ctx, leaseName); err != nil {
		return nil, err
	}
	return operation.NewMessageResult("The %s will stop within seconds.", description), nil
}

// fetchLockHolder returns nil if jobID holds no lock.
func fetchLockHolder(ctx context.Context, client *broker.Client, jobID string) (*lock.Holder, error) {
	queues, err := client.ListQueueDepths(ctx, client.Vhost)
	if err != nil {
		return nil, err
	}
	for _, holder := range lock.ListHolders(queues) {
		if holder.ID == jobID {
			return &holder, nil
		}
	}
	return nil, nil
}

// waitForLockRelease reports whether jobID has released its lock within stopTimeout.
func waitForLockRelease(ctx context.Context, client *broker.Client, jobID string) bool {
	isReleased, err := wait.Until(ctx, stopPollInterval, stopTimeout, func() (bool, error) {
		holder, err := fetchLockHolder(ctx, client, jobID)
		debuglog.IgnoreError("fetch the lock holder", err)
		return holder == nil && err == nil, nil
	})
	debuglog.IgnoreError("wait for the job to stop", err)
	return isReleased
}
