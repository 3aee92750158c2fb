package action

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// maxObservedDestinations limits the size of a record, and the number of API requests, for a move to many queues.
	maxObservedDestinations = 8
	// finalObservationTimeout bounds the diagnosis after a change, so that a stopped job still exits within seconds.
	finalObservationTimeout = 2 * time.Second
)

func (j *Job) newRecord(recordType audit.Type) *audit.Record {
	plan := j.Plan
	record := &audit.Record{Type: recordType, ID: j.ID, Incident: j.Incident, Identity: j.Identity, Action: plan.Action, Reason: j.Reason,
		Undoes: j.Undoes, Run: j.Run, Step: j.Step,
		Scope: audit.Scope{Context: plan.Context, Cluster: plan.Cluster, Vhost: plan.Vhost, Queue: plan.Queue}}
	record.ApprovedBy, record.ApproverClaimed = j.ApprovedBy, j.ApprovedBy != ""
	for _, target := range plan.To {
		record.Others = append(record.Others, target.Queue)
	}
	return record
}

func (j *Job) newRefusalRecord(refusal *RefusalError) *audit.Record {
	record := j.newRecord(audit.Refusal)
	record.Status = audit.Refused
	record.Summary = cmp.Or(j.Plan.Summary, j.Plan.Action+" "+j.Plan.Queue)
	record.Guard, record.RefusalMessage = refusal.Guard, refusal.Text
	record.Detail = &audit.Detail{Plan: encodeDetail(j.Plan.omitContent())}
	return record
}

// newOutcomeRecord converts outcome to a record. refusal is nil unless Change.Apply was refused.
func (j *Job) newOutcomeRecord(outcome *Outcome, refusal *RefusalError) *audit.Record {
	record := j.newRecord(audit.Outcome)
	record.Status, record.Summary = outcome.Status, outcome.Summary
	record.Leaves, record.Until = outcome.CreatedResources, outcome.Until
	if refusal != nil {
		record.Guard, record.Summary = refusal.Guard, audit.FormatRefusal(refusal.Guard, refusal.Text)
	} else if outcome.Status == audit.Stopped {
		record.Summary += " It did not finish: " + *outcome.Error
	}
	record.Counts = audit.Counts{Moved: outcome.Moved, Skipped: outcome.Skipped, Duplicates: outcome.Duplicates, Remaining: outcome.Remaining}
	for queue := range outcome.To {
		if !slices.Contains(record.Others, queue) && len(j.Plan.To) > 0 {
			record.Others = append(record.Others, queue)
		}
	}
	result := *outcome
	result.Plan = nil // The intent record has it.
	record.Detail = &audit.Detail{Result: encodeDetail(&result)}
	return record
}

// listObservedQueues returns the queues whose state is logged before and after the change: the source, and the first local destinations.
func (j *Job) listObservedQueues() []string {
	queues := []string{j.Plan.Queue}
	for _, target := range j.Plan.To[:min(len(j.Plan.To), maxObservedDestinations)] {
		if target.Cluster == "" && !slices.Contains(queues, target.Queue) {
			queues = append(queues, target.Queue)
		}
	}
	return queues
}

func (j *Job) logIntent(ctx context.Context, queues []string) error {
	record := j.newRecord(audit.Intent)
	record.Summary, record.Leaves, record.Until = j.Plan.Summary, j.Plan.CreatedResources, j.Plan.Until
	record.Detail = &audit.Detail{Plan: encodeDetail(j.Plan.omitContent())}
	j.PrefetchObservations(ctx, queues...)
	for _, queue := range queues {
		appendObservation(record, j.ObserveOnce(ctx, queue))
	}
	return j.Log.Append(record)
}

// logOutcome adds the current state of queues to record and appends it, also if ctx is cancelled.
func (j *Job) logOutcome(ctx context.Context, record *audit.Record, queues []string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalObservationTimeout)
	defer cancel()
	observations := j.DiagnoseQueues(ctx, queues...)
	for _, queue := range queues {
		appendObservation(record, observations[queue])
	}
	return j.Log.Append(record)
}

func appendObservation(record *audit.Record, observation Observation) {
	if observation.Verdict != nil {
		record.Detail.Queues = append(record.Detail.Queues, observation.ToAuditRecord())
	}
}

func encodeDetail[T any](value *T) json.RawMessage {
	data, err := json.Marshal(value)
	debuglog.IgnoreError("encode the detail of an audit record", err)
	return data
}
