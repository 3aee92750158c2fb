package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/text"
)

const refusedSummary = "Nothing was changed."

// Change is the part of an action that is specific to one command.
type Change interface {
	// Plan fills in the job's plan and runs its guards. It must change nothing. It is called again
	// after a prompt, because the broker's state may have changed.
	Plan(context.Context, *Job) error
	// Apply makes the change, verifies its effect, and describes both in the outcome.
	// If it returns a *RefusalError and Outcome.Moved is 0, the action counts as refused.
	Apply(context.Context, *Job, *Outcome) error
}

// Execute plans, confirms, applies and audits change. The outcome is nil if an error other than a refusal occurs before Change.Apply.
func (j *Job) Execute(ctx context.Context, change Change) (*Outcome, error) {
	initialPlan := *j.Plan
	err := j.buildPlan(ctx, change)
	if _, isRefusal := errors.AsType[*RefusalError](err); err != nil && !isRefusal {
		if ctx.Err() != nil {
			return nil, &IncompleteError{fmt.Errorf("%w, before anything was changed", context.Cause(ctx))}
		}
		return nil, err
	}
	if j.Operator.ShowPlan != nil && j.Plan.Summary != "" {
		j.Operator.ShowPlan(j.Plan)
	}
	outcome := &Outcome{ID: j.ID, Action: initialPlan.Action, Queue: initialPlan.Queue, Plan: j.Plan, Remaining: j.Plan.Ready}
	if err == nil && j.DryRun {
		return outcome, j.finishDryRun(outcome)
	}
	if err == nil && !j.Yes {
		err = j.confirmAndReplan(ctx, change, initialPlan)
	}
	if err != nil {
		return j.reportRefusal(outcome, err)
	}
	reservation, err := j.reserveQuota(ctx)
	if err != nil {
		return j.reportRefusal(outcome, err)
	}
	defer reservation.commitUsage(ctx, outcome)
	return j.applyChange(ctx, change, outcome)
}

// buildPlan runs the guards that are common to all actions, takes the lock, and calls change.Plan.
func (j *Job) buildPlan(ctx context.Context, change Change) error {
	if err := j.checkCommonGuards(ctx, change); err != nil {
		return err
	}
	err := acquireLock(ctx, j.locks.source)
	if err == nil || lock.IsUndeclarable(err) {
		j.Plan.CheckGuard(GuardNoLock, err != nil, "%s", describeMissingLock(err, j.Client.User(), j.Plan.Queue))
		err = j.limitToRemainingQuota(ctx)
	}
	if err == nil {
		err = change.Plan(ctx, j)
	}
	if refusal, isRefusal := errors.AsType[*RefusalError](err); isRefusal {
		j.Plan.RecordGuard(refusal.Guard, refusal.Text)
	}
	if err != nil {
		return err
	}
	return j.Plan.FirstRefusal()
}

// checkCommonGuards identifies the cluster, and runs the guards that need no lock.
func (j *Job) checkCommonGuards(ctx context.Context, change Change) error {
	plan := j.Plan
	j.locks.source.PrefetchConn(ctx)
	startProbe := func(management.PolicySet) {}
	if j.locks.kind == MessagesLock {
		queue := plan.Queue
		startProbe = j.prepareRepublishProbe(ctx, func() (management.Queue, error) { return j.Client.FetchQueueDepth(ctx, queue) })
	}
	policySet, err := j.Router().FetchPolicySet(ctx)
	if err != nil {
		return err
	}
	plan.Cluster = policySet.Cluster
	if j.DryRun || j.SavedPlan != nil {
		plan.ClusterID = j.Client.FetchClusterID(ctx)
	}
	j.checkSavedPlanScope()
	j.checkProtections(j.Context)
	if err := plan.FirstRefusal(); err != nil {
		return err
	}
	startProbe(policySet)
	amqpCluster, err := j.fetchAMQPClusterName(ctx, change)
	if err != nil {
		return err
	}
	plan.CheckGuard(GuardSameCluster, amqpCluster != "" && amqpCluster != plan.Cluster,
		"the AMQP address belongs to cluster %s, but the management API to cluster %s; check --url and --api", amqpCluster, plan.Cluster)
	return plan.FirstRefusal()
}

func (j *Job) finishDryRun(outcome *Outcome) error {
	outcome.Status, outcome.Summary = audit.DryRun, "Dry run: nothing was changed."
	if j.SavePlan == "" {
		return nil
	}
	outcome.Summary += fmt.Sprintf(" The plan is in %s; apply it with --plan.", j.SavePlan)
	return j.Plan.Save(j.SavePlan, j.Identity)
}

// confirmAndReplan prompts the operator, then plans again from initialPlan. The confirmed plan is the upper bound of the new one.
func (j *Job) confirmAndReplan(ctx context.Context, change Change, initialPlan Plan) error {
	if err := j.requestConfirmation(ctx); err != nil {
		return err
	}
	j.ConfirmedPlan = new(*j.Plan)
	*j.Plan = initialPlan
	j.cache.invalidateAll()
	return j.buildPlan(ctx, change)
}

// reportRefusal marks outcome as refused, and logs that unless the job is a dry run. If err is not a refusal, it returns only err.
func (j *Job) reportRefusal(outcome *Outcome, err error) (*Outcome, error) {
	refusal, isRefusal := errors.AsType[*RefusalError](err)
	if !isRefusal {
		return nil, err
	}
	outcome.markRefused(refusal, err)
	if j.DryRun {
		return outcome, err
	}
	if logErr := j.Log.Append(j.newRefusalRecord(refusal)); logErr != nil {
		j.Notify(logErr.Error())
	}
	return outcome, err
}

// applyChange calls change.Apply between an intent record and an outcome record. Nothing is applied unless the intent is logged.
func (j *Job) applyChange(ctx context.Context, change Change, outcome *Outcome) (*Outcome, error) {
	releaseRunLock, err := j.Log.AcquireRunLock(j.ID)
	if err != nil {
		return nil, err
	}
	defer releaseRunLock()
	j.Ledger, err = j.Log.CreateLedger(j.ID)
	if err != nil {
		return nil, err
	}
	observedQueues := j.listObservedQueues()
	if err := j.logIntent(ctx, observedQueues); err != nil {
		_, closeErr := j.Ledger.Close()
		debuglog.IgnoreError("close the empty ledger", closeErr)
		return nil, err
	}

	err = j.applyWithTimeout(ctx, change, outcome)
	ledgerDigest, ledgerErr := j.Ledger.Close()
	if err == nil {
		err = ledgerErr
	} else {
		debuglog.IgnoreError("close the ledger", ledgerErr)
	}
	refusal := findLateRefusal(err, outcome)
	j.setFinalStatus(outcome, refusal, err)

	record := j.newOutcomeRecord(outcome, refusal)
	record.Digest = ledgerDigest
	err = errors.Join(err, j.logOutcome(ctx, record, observedQueues))
	if err != nil && refusal == nil {
		return outcome, &IncompleteError{err}
	}
	return outcome, err
}

func (j *Job) applyWithTimeout(ctx context.Context, change Change, outcome *Outcome) error {
	if j.Timeout > 0 {
		timer := time.AfterFunc(j.Timeout, func() { j.Stop("the action exceeded its --timeout of " + text.FormatDuration(j.Timeout)) })
		defer timer.Stop()
	}
	startedAt := time.Now()
	j.lifecycle.isApplying.Store(true)
	stopProgress := j.showProgress()
	outcome.Remaining = nil
	err := change.Apply(ctx, j, outcome)
	stopProgress()
	outcome.Seconds = time.Since(startedAt).Round(time.Millisecond).Seconds()
	return err
}

// setFinalStatus sets the status and the undo command of outcome from err, the result of Change.Apply. refusal may be nil.
func (j *Job) setFinalStatus(outcome *Outcome, refusal *RefusalError, err error) {
	if refusal != nil {
		j.Plan.RecordGuard(refusal.Guard, refusal.Text)
		outcome.markRefused(refusal, err)
		return
	}
	outcome.Status = audit.Done
	if err != nil {
		outcome.Status, outcome.Error = audit.Stopped, new(err.Error())
	}
	if len(j.Plan.Undo) > 0 && j.Undoes == "" && outcome.HasChanges() {
		outcome.Undo = new(diagnose.FormatCommandLine([]string{"undo", j.ID}, j.ClassifierOptions.Flags(j.Plan.Vhost)))
	}
}

// findLateRefusal returns the refusal in err, the result of Change.Apply, if no message was moved and err is not an *IncompleteError.
func findLateRefusal(err error, outcome *Outcome) *RefusalError {
	_, isIncomplete := errors.AsType[*IncompleteError](err)
	if isIncomplete || outcome.Moved > 0 {
		return nil
	}
	refusal, _ := errors.AsType[*RefusalError](err)
	return refusal
}
