package report

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

func (r *Report) formatTitle() string {
	if r.Incident == "" {
		return "Spillway timeline"
	}
	return "Incident " + r.Incident
}

func formatTimestamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

// resolveEndTime returns the time of the event's outcome, or its start time if it has none.
func resolveEndTime(event *audit.Event) time.Time { return *cmp.Or(event.Ended, &event.Time) }

func (r *Report) formatPeriod() string {
	if len(r.Events) == 0 {
		return "No events were logged."
	}
	start, end := r.Events[0].Time, resolveEndTime(r.Events[len(r.Events)-1])
	if r.Summary != nil && r.Summary.Start.Before(start) {
		start = r.Summary.Start
	}
	if r.Summary != nil && r.Summary.Recovered != nil && r.Summary.Recovered.After(end) {
		end = *r.Summary.Recovered
	}
	return fmt.Sprintf("%s to %s UTC (%s)", formatTimestamp(start), formatTimestamp(end), text.FormatDuration(end.Sub(start)))
}

func formatSummary(event *audit.Event) string {
	switch event.Type {
	case string(audit.Verdict):
		return event.Queue + ": " + event.Summary
	case string(audit.Step):
		return fmt.Sprintf("Runbook %s, step %s: %s", event.Action, event.Step, event.Summary)
	}
	return event.Summary
}

func formatActorAndApprover(event *audit.Event) string {
	if event.ApprovedBy != "" {
		return fmt.Sprintf("%s; approved by %s (claimed)", event.Name(), event.ApprovedBy)
	}
	return event.Name()
}

func formatResult(event *audit.Event) string {
	result := event.Result
	if event.Duplicates != nil && *event.Duplicates > 0 {
		result += fmt.Sprintf(" Up to %s duplicated.", text.FormatCount(*event.Duplicates))
	}
	if event.UndoneBy != "" {
		result += " Undone by " + event.UndoneBy + "."
	}
	return result
}
