// Package action is the pipeline for every change to a broker: lock, plan, check the guards, confirm,
// log the intent, apply, verify, and log the outcome.
package action

import (
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
)

// Plan is what an action will do. It is printed, stored in the audit log, and can be saved for approval.
type Plan struct {
	Action  string `json:"action"`
	Command string `json:"command"`
	// Request is the values of the flags that define the action, by flag name.
	Request map[string][]string `json:"request"`

	Context   string `json:"context,omitempty"`
	Cluster   string `json:"cluster"`
	ClusterID string `json:"cluster_id,omitempty"`
	Host      string `json:"host"`
	Vhost     string `json:"vhost"`
	Queue     string `json:"queue"`

	Summary string `json:"summary"`
	Ready   *int64 `json:"ready,omitempty"` // the queue's ready count when it was planned
	// Messages is the maximum number of messages to move. It is nil if the action moves none, or has no limit.
	Messages *int64        `json:"messages"`
	To       []Target      `json:"destinations,omitempty"`
	Pace     string        `json:"pace,omitempty"`
	Seconds  *float64      `json:"seconds"`
	Notes    []string      `json:"notes,omitempty"`
	Guards   []GuardResult `json:"guards"`
	// Diffs is what --edit changes in the first messages. The audit log omits it.
	Diffs []MessageDiff `json:"diffs,omitempty"`
	// Samples is the first messages that a quarantine would take. The audit log omits it.
	Samples []MessageSample `json:"samples,omitempty"`

	// Undo is the argv of each command that reverses the action. NoUndo explains why there is none, and is only displayed.
	Undo             [][]string       `json:"undo,omitempty"`
	NoUndo           string           `json:"no_undo,omitempty"`
	CreatedResources []audit.Resource `json:"leaves,omitempty"`
	Until            *time.Time       `json:"until,omitempty"`

	// Digest is the hash of a runbook's text, and Steps is the plan of each of its steps.
	Digest string           `json:"digest,omitempty"`
	Steps  map[string]*Plan `json:"steps,omitempty"`

	// Approval is set by LoadPlan, and on the plan of a job that applies a saved plan.
	Approval *PlanApproval `json:"approval,omitempty"`

	overriddenGuards []string
}

// Target is a queue that will receive messages.
type Target struct {
	Queue     string `json:"queue"`
	Cluster   string `json:"cluster,omitempty"` // Cluster and Vhost are set only for a remote destination
	Vhost     string `json:"vhost,omitempty"`
	Messages  *int64 `json:"messages"`
	Ready     int    `json:"ready"`
	Consumers int    `json:"consumers"`
	State     string `json:"state,omitempty"`
}

// GuardResult is the result of one guard for a plan.
type GuardResult struct {
	Guard  string `json:"guard"`
	Status string `json:"status"` // passed, allowed or refused
	Text   string `json:"text,omitempty"`
}

const (
	statusPassed     = "passed"
	statusOverridden = "allowed"
	statusRefused    = "refused"
)

// AddNote adds a formatted note to the plan, unless it is a duplicate.
func (p *Plan) AddNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// IsOverridden reports whether --allow names guard.
func (p *Plan) IsOverridden(guard string) bool { return slices.Contains(p.overriddenGuards, guard) }

// IsRefused reports whether the guard was violated and was not overridden.
func (r GuardResult) IsRefused() bool { return r.Status == statusRefused }

// RecordGuard records and returns the result of guard. An empty violation means that it passed.
// A violation replaces an earlier pass of the same guard, and a later pass does not replace a violation.
func (p *Plan) RecordGuard(guard, violation string) GuardResult {
	if violation == "" {
		result := GuardResult{Guard: guard, Status: statusPassed}
		if !slices.ContainsFunc(p.Guards, func(recorded GuardResult) bool { return recorded.Guard == guard }) {
			p.Guards = append(p.Guards, result)
		}
		return result
	}
	result := GuardResult{Guard: guard, Status: statusRefused, Text: violation}
	if p.IsOverridden(guard) {
		result.Status = statusOverridden
	}
	p.Guards = slices.DeleteFunc(p.Guards, func(recorded GuardResult) bool { return recorded.Guard == guard && recorded.Status == statusPassed })
	if !slices.Contains(p.Guards, result) {
		p.Guards = append(p.Guards, result)
	}
	return result
}

// CheckGuard calls RecordGuard with the formatted violation if isViolated is true, and with none otherwise.
func (p *Plan) CheckGuard(guard string, isViolated bool, format string, args ...any) GuardResult {
	if !isViolated {
		return p.RecordGuard(guard, "")
	}
	return p.RecordGuard(guard, fmt.Sprintf(format, args...))
}

// FirstRefusal returns a *RefusalError for the first violation that is not overridden, or nil.
func (p *Plan) FirstRefusal() error {
	for _, result := range p.Guards {
		if result.IsRefused() {
			return &RefusalError{result.Guard, result.Text}
		}
	}
	return nil
}
