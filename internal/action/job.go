package action

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

// Options are the flags that every action accepts.
type Options struct {
	DryRun, Yes                  bool
	Reason, Incident, ApprovedBy string
	Allow                        []string
	Timeout                      time.Duration
	SavePlan                     string
	// SavedPlan is the plan from --plan, which the action must not exceed.
	SavedPlan *Plan
	// Undoes, Run and Step link the audit records to an undone action, a runbook run and its step.
	Undoes, Run, Step string
}

// Job is one action, from its plan to its outcome.
type Job struct {
	*Environment
	Options
	ID   string
	Plan *Plan
	// ConfirmedPlan is the plan that the operator confirmed at a prompt, or nil.
	ConfirmedPlan *Plan
	Control       *move.Control
	// Ledger is open during Change.Apply.
	Ledger *audit.Ledger

	lifecycle lifecycle
	locks     lockSet
	cache     brokerCache
	// protectedContext names the protected context that requires the queue's name at the prompt, or is "".
	protectedContext string
}

// lifecycle is the state of a job that other goroutines use.
type lifecycle struct {
	startedAt  time.Time
	cancel     context.CancelCauseFunc
	isApplying atomic.Bool
}

// NewJob returns a job for plan, in which the caller has set Action, Queue, Command and Request.
// The returned context is cancelled when the job is stopped. The caller must close the job.
func (e *Environment) NewJob(ctx context.Context, plan Plan, lockKind string, options Options) (*Job, context.Context) {
	plan.Context, plan.Host, plan.Vhost = e.Context.Name, e.Client.Host(), e.Client.Vhost
	plan.overriddenGuards = options.Allow
	ctx, cancel := context.WithCancelCause(ctx)
	job := &Job{Environment: e, Options: options, ID: audit.NewID(), Plan: &plan, Control: &move.Control{},
		lifecycle: lifecycle{startedAt: time.Now(), cancel: cancel},
		cache:     brokerCache{router: routing.NewRouter(e.Client, options.Allow), observations: map[string]*async.Future[Observation]{}}}
	job.locks = job.newLockSet(lockKind)
	return job, ctx
}

// Stop cancels the job's context with reason as the cause. Any goroutine may call it.
func (j *Job) Stop(reason string) { j.lifecycle.cancel(errors.New(reason)) }

// Close cancels the job's background requests, and releases the locks and the connections.
func (j *Job) Close() {
	j.lifecycle.cancel(nil)
	j.locks.releaseAll()
	j.cache.router.Close()
}

// Router returns the router for the job's own cluster.
func (j *Job) Router() *routing.Router { return j.cache.router }

// IsApplying reports whether Change.Apply has been called. Before that, Control reports the progress of a scan.
func (j *Job) IsApplying() bool { return j.lifecycle.isApplying.Load() }

func (j *Job) showProgress() (stop func()) {
	if j.Operator.ShowProgress == nil {
		return func() {}
	}
	return j.Operator.ShowProgress(j)
}
