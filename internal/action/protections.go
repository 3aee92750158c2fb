package action

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/routing"
)

// checkProtections runs the read-only, reason and approval guards for the settings of target.
func (j *Job) checkProtections(target config.Context) {
	plan := j.Plan
	if target.Protected {
		j.protectedContext = cmp.Or(target.Inherited.Protected, target.Name)
	}
	if target.ReadOnly {
		plan.RecordGuard(GuardReadOnly, target.DescribeReadOnly())
	}
	if bool(target.RequireReason) && (!j.DryRun || j.Reason != "") {
		plan.CheckGuard(GuardReason, strings.TrimSpace(j.Reason) == "",
			"context %s requires a reason; add --reason", cmp.Or(target.Inherited.RequireReason, target.Name))
	}
	approver := strings.TrimSpace(j.ApprovedBy)
	if bool(target.Protected) && j.Yes && !j.DryRun {
		plan.CheckGuard(GuardApproval, approver == "",
			"context %s is protected, so --yes requires an approver; add --approved-by with a colleague's name", j.protectedContext)
	}
	if approver != "" {
		isSelfApproval := strings.EqualFold(approver, strings.TrimSpace(j.Identity.Actor)) || strings.EqualFold(approver, j.Identity.OSUser)
		plan.CheckGuard(GuardApproval, isSelfApproval, "%s cannot approve their own action; set --approved-by to a colleague's name", approver)
	}
}

// Authorize runs the context's protections and the prompt for a change outside the broker, such as a runbook's `run` step.
func (j *Job) Authorize(ctx context.Context) error {
	j.checkProtections(j.Context)
	err := j.Plan.FirstRefusal()
	if err == nil && !j.Yes {
		err = j.requestConfirmation(ctx)
	}
	if err != nil {
		return err
	}
	return j.claimProgramSteps(ctx)
}

func (j *Job) requestConfirmation(ctx context.Context) error {
	if j.Operator.Confirm == nil {
		return &RefusalError{GuardUnconfirmed, "there is no terminal for the confirmation prompt; add --yes to continue, or --dry-run to print only the plan"}
	}
	j.locks.source.Release() // A prompt can stay open for hours.
	question := Question{Text: "Continue?"}
	if j.protectedContext != "" {
		question = Question{fmt.Sprintf("Context %s is protected. Type %s to continue:", j.protectedContext, j.Plan.Queue), j.Plan.Queue}
	}
	if !j.Operator.Confirm(ctx, question) {
		return &RefusalError{GuardUnconfirmed, "the confirmation was declined"}
	}
	return nil
}

// ValidateRemoteCluster runs the guards for a destination cluster, whose protections apply in addition to the source's.
// It reports whether remote is in fact the job's own cluster and vhost.
func (j *Job) ValidateRemoteCluster(ctx context.Context, remote *Environment, router *routing.Router) (isSameVhost bool, err error) {
	j.Context.MaxRate = selectLowerRate(j.Context.MaxRate, remote.Context.MaxRate)
	j.checkProtections(remote.Context)
	conn, err := router.Conn(ctx)
	if err != nil {
		return false, fmt.Errorf("destination cluster: %w", err)
	}
	if err := lock.VerifySameCluster(ctx, remote.Client, conn, j.ID); err != nil {
		return false, convertLockError(err)
	}
	if !j.locks.isSourceHeld() {
		return remote.Client.Host() == j.Client.Host() && remote.Client.Vhost == j.Client.Vhost, nil
	}
	lockQueue, err := remote.Client.FetchQueueDepth(ctx, j.locks.source.QueueName())
	debuglog.IgnoreError("fetch the source lock from the destination cluster", err)
	return err == nil && lock.ParseHolder(lockQueue).ID == j.ID, nil
}

// selectLowerRate returns the stricter of two rate limits, where 0 is unlimited.
func selectLowerRate(a, b config.Rate) config.Rate {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
