package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// PlanApproval is what a saved plan, or one step of a saved runbook plan, permits over all its applications.
type PlanApproval struct {
	// ID is the same for every copy of the file.
	ID string `json:"id"`
	// Messages is the approved total. If it is nil, the plan applies once.
	Messages *int64 `json:"messages"`

	// loadID is unique to one LoadPlan call, and so to one runbook run.
	loadID string
}

// totalQuota returns the approved total in the unit of planUsage.
func (a *PlanApproval) totalQuota() int64 {
	if a.Messages == nil {
		return 1
	}
	return *a.Messages
}

// savedApproval returns nil unless the job applies a saved plan.
func (j *Job) savedApproval() *PlanApproval {
	if j.SavedPlan == nil {
		return nil
	}
	return j.SavedPlan.Approval
}

// limitToRemainingQuota lowers SavedPlan.Messages to the quota that earlier applications have not used, or returns
// a saved-plan refusal if they have used all of it. The caller holds the queue's lock.
func (j *Job) limitToRemainingQuota(ctx context.Context) error {
	approval := j.savedApproval()
	if approval == nil {
		return nil
	}
	j.Plan.Approval = approval
	remaining, applicationIDs, err := j.fetchRemainingQuota(ctx)
	if err != nil {
		return err
	}
	// A resumed runbook step that has moved all its messages arrives with a limit of 0, and ends normally.
	if j.SavedPlan.Messages != nil && *j.SavedPlan.Messages == 0 {
		return nil
	}
	if remaining == 0 {
		return newSpentRefusal(approval, applicationIDs)
	}
	if approval.Messages == nil || remaining == *approval.Messages {
		return nil
	}
	j.Plan.AddNote("Earlier applications of the saved plan have used %s of its %s.",
		text.FormatCount(*approval.Messages-remaining), text.FormatPlural(*approval.Messages, "message"))
	for _, plan := range []*Plan{j.SavedPlan, j.ConfirmedPlan} {
		if plan != nil && plan.Messages != nil {
			plan.Messages = new(min(*plan.Messages, remaining))
		}
	}
	return nil
}

// fetchRemainingQuota also returns the IDs of the applications that spent the rest.
func (j *Job) fetchRemainingQuota(ctx context.Context) (remaining int64, applicationIDs []string, err error) {
	store := usageStore{j, j.savedApproval().ID}
	spent, err := store.fetchBrokerUsage(ctx)
	if err != nil {
		return 0, nil, err
	}
	local, err := store.readLocalUsage()
	if err != nil {
		return 0, nil, err
	}
	maps.Copy(spent, local) // after a kill, only the local ledger has the exact count
	remaining = j.savedApproval().totalQuota()
	for _, id := range slices.Sorted(maps.Keys(spent)) {
		if spent[id] > 0 {
			remaining = max(0, remaining-spent[id])
			applicationIDs = append(applicationIDs, id)
		}
	}
	return remaining, applicationIDs, nil
}

func newSpentRefusal(approval *PlanApproval, applicationIDs []string) *RefusalError {
	const nextStep = "save a new plan with --dry-run --save-plan"
	ids := text.FormatList(applicationIDs, maxListedItems)
	if approval.Messages == nil {
		return &RefusalError{GuardSavedPlan, fmt.Sprintf("the plan applies once, and %s has applied it; %s", ids, nextStep)}
	}
	total := text.FormatPlural(*approval.Messages, "message")
	return &RefusalError{GuardSavedPlan, fmt.Sprintf("the plan approves %s in total, all used by %s; %s", total, ids, nextStep)}
}

// quotaReservation is the part of a saved plan's quota that a running job may spend.
type quotaReservation struct {
	store      usageStore
	usage      planUsage
	isOnBroker bool
	unlock     func()
}

// reserveQuota records the maximum that the job may spend before it changes anything, so that a kill cannot
// lose the count. It returns nil if the job has no saved plan. The caller must call commitUsage on the result.
func (j *Job) reserveQuota(ctx context.Context) (*quotaReservation, error) {
	approval := j.savedApproval()
	if approval == nil {
		return nil, nil
	}
	// The queue's lock does not exclude a job that runs with --allow no-lock.
	unlock, err := j.Log.AcquireRunLock("plan-" + approval.ID)
	if err != nil {
		return nil, &RefusalError{GuardSavedPlan, fmt.Sprintf("cannot lock the saved plan: %v; wait for its other application to end", err)}
	}
	r := &quotaReservation{store: usageStore{j, approval.ID}, usage: planUsage{Version: usageVersion, Reserved: 1}, unlock: unlock}
	if j.SavedPlan.Messages != nil {
		r.usage.Reserved = *j.SavedPlan.Messages
		r.usage.HasLedger = !slices.Contains(j.Plan.Request["engine"], "shovel")
	}
	err = r.writeReservation(ctx)
	if err != nil {
		unlock()
		return nil, err
	}
	return r, nil
}

func (r *quotaReservation) writeReservation(ctx context.Context) error {
	j := r.store.job
	remaining, _, err := j.fetchRemainingQuota(ctx)
	if err != nil {
		return err
	}
	if remaining < r.usage.Reserved {
		return &RefusalError{GuardSavedPlan, "another action applied the plan after this one was planned; run the command again"}
	}
	err = r.store.writeLocalUsage(j.ID, r.usage)
	if err != nil {
		return err
	}
	err = r.store.writeBrokerCount(ctx, j.ID, reservedArgument, r.usage.Reserved)
	if err == nil {
		r.isOnBroker = true
		return nil
	}
	if brokererr.ReplyCode(err) == amqp.AccessRefused || errors.Is(err, brokererr.ErrForbidden) {
		j.Notify(fmt.Sprintf("User %q may not declare and bind %s, so the plan's usage is recorded on this machine only.",
			j.Client.User(), r.store.exchangeName()))
		return nil
	}
	r.usage.Spent = new(int64(0))
	// If this write fails, the reservation stays, so the plan permits fewer messages and never more.
	debuglog.IgnoreError("cancel the local quota reservation", r.store.writeLocalUsage(j.ID, r.usage))
	return fmt.Errorf("cannot record the saved plan's usage on the broker: %s; nothing was changed, so run the command again", brokererr.ReplyText(err))
}

// commitUsage replaces the reservation with what the outcome shows as spent. It does nothing on a nil receiver.
// If a write fails, the reservation stays in that store, so the plan never permits more than was approved.
func (r *quotaReservation) commitUsage(ctx context.Context, o *Outcome) {
	if r == nil {
		return
	}
	defer r.unlock()
	j, spent := r.store.job, r.usage.Reserved
	switch {
	case o.Status == audit.Refused || o.Status == "": // "": the intent could not be logged, so nothing was applied
		spent = 0
	case r.usage.HasLedger, j.SavedPlan.Messages != nil && o.Status == audit.Done:
		spent = o.Moved
	}
	r.usage.Spent = &spent
	err := r.store.writeLocalUsage(j.ID, r.usage)
	if err != nil {
		j.Notify(err.Error())
	}
	if !r.isOnBroker {
		return
	}
	err = r.store.writeBrokerCount(ctx, j.ID, spentArgument, spent)
	if err != nil {
		j.Notify(fmt.Sprintf("Cannot record the saved plan's usage on the broker (%s), so other machines count the plan as spent.", brokererr.ReplyText(err)))
	}
}

// claimProgramSteps lets only one run of a saved runbook plan execute its `run` steps.
// Such a runbook may need no broker, so broker errors leave only the local record in effect.
func (j *Job) claimProgramSteps(ctx context.Context) error {
	approval := j.savedApproval()
	if approval == nil || approval.loadID == "" {
		return nil
	}
	unlock, err := j.Log.AcquireRunLock("plan-" + approval.ID)
	if err != nil {
		return &RefusalError{GuardSavedPlan, fmt.Sprintf("cannot lock the saved plan: %v; wait for its other application to end", err)}
	}
	defer unlock()
	store := usageStore{j, approval.ID}
	local, err := store.readLocalUsage()
	if err != nil || local[approval.loadID] > 0 {
		return err
	}
	remote, brokerErr := store.fetchBrokerUsage(ctx)
	if len(local)+len(remote) > 0 {
		return &RefusalError{GuardSavedPlan, "an earlier run has executed this plan's `run` steps; " +
			"continue that run with --resume, or save a new plan with --dry-run --save-plan"}
	}
	err = store.writeLocalUsage(approval.loadID, planUsage{Version: usageVersion, Reserved: 1})
	if err != nil {
		return err
	}
	if brokerErr == nil {
		brokerErr = store.writeBrokerCount(ctx, approval.loadID, reservedArgument, 1)
	}
	if brokerErr != nil {
		j.Notify("The plan's usage is recorded on this machine only: " + brokererr.ReplyText(brokerErr))
	}
	return nil
}
