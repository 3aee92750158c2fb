// Package jobs implements the commands that list, pause, resume, stop and undo actions.
package jobs

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/jobcontrol"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const statusPaused = "paused"

// JobsOperation is `spillway jobs`.
var JobsOperation = &operation.Operation{
	Use:     "jobs",
	Summary: "List running actions, and the resources that earlier actions left on the broker",
	Help:    "The list includes actions from every machine, because their locks are queues on the broker.",
	Example: "spillway jobs",
	New:     func() operation.Request { return &listRequest{} },
}

// JobList is the result of `spillway jobs`.
type JobList struct {
	Running []RunningJob        `json:"jobs"`
	Left    []RemainingResource `json:"left"`
}

// RunningJob is an action that holds a lock.
type RunningJob struct {
	lock.Holder
	Status   string         `json:"status"`
	Progress *move.Progress `json:"progress"` // nil if the job did not reply
}

type listRequest struct{}

func (*listRequest) Bind(*pflag.FlagSet) {}

func (*listRequest) Run(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	environment, err := invocation.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	jobs, err := ListJobs(ctx, environment)
	if err != nil {
		return nil, err
	}
	if len(jobs.Running) > 0 && !environment.Context.ReadOnly {
		fetchProgress(ctx, environment, jobs.Running)
	}
	return jobs, nil
}

// fetchProgress sets Progress and Status for each of jobs that replies to a status command.
func fetchProgress(ctx context.Context, environment *action.Environment, jobs []RunningJob) {
	var jobIDs []string
	for _, job := range jobs {
		jobIDs = append(jobIDs, job.ID)
	}
	progressByJob, err := newSender(environment).SendCommand(ctx, jobcontrol.Status, jobIDs...)
	debuglog.IgnoreError("fetch the progress of running jobs", err)
	for i, job := range jobs {
		progress, hasReplied := progressByJob[job.ID]
		if !hasReplied {
			continue
		}
		jobs[i].Progress = &progress
		if progress.Paused {
			jobs[i].Status = statusPaused
		}
	}
}

// ListJobs returns the running actions, without their progress, and the leftovers in the vhost of environment.
func ListJobs(ctx context.Context, environment *action.Environment) (*JobList, error) {
	queues, err := environment.Client.ListQueueDepths(ctx, environment.Client.Vhost)
	if err != nil {
		return nil, err
	}
	jobs := &JobList{Running: []RunningJob{}, Left: listBrokerLeftovers(ctx, environment.Client, queues)}
	for _, holder := range lock.ListHolders(queues) {
		jobs.Running = append(jobs.Running, RunningJob{Holder: holder, Status: audit.Running})
	}
	leases, err := listLeaseLeftovers(ctx, environment)
	if err != nil {
		return nil, err
	}
	jobs.Left = append(jobs.Left, leases...)
	return jobs, nil
}

// Print writes the running actions as a table, and then the leftovers.
func (j *JobList) Print(w io.Writer) {
	var rows [][]string
	for _, job := range j.Running {
		rows = append(rows, []string{job.ID, job.Action, job.Queue, job.Actor + "@" + job.Machine,
			messages.FormatAge(&job.Since), job.Status, formatProgress(job.Progress), job.Reason})
	}
	if len(rows) == 0 {
		text.Printf(w, "No action is running.\n")
	} else {
		text.WriteTable(w, []string{"ID", "ACTION", "QUEUE", "WHO", "STARTED", "STATUS", "PROGRESS", "REASON"}, rows)
	}
	PrintRemainingResources(w, j.Left)
}

func formatProgress(progress *move.Progress) string {
	if progress == nil {
		return "-"
	}
	counts := fmt.Sprintf("%s of %s", text.FormatCount(progress.Moved), text.FormatCount(progress.Total))
	if progress.Waiting == "" {
		return counts
	}
	return counts + ", " + progress.Waiting
}
