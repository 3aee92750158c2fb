package tui

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
)

const (
	// maxVerdictRecordsPerPoll limits the growth of the audit log when all queues of a broker fail at the same time.
	maxVerdictRecordsPerPoll = 200
	// maxLoadedEvents limits the events that are kept in memory and searched for each chart.
	maxLoadedEvents = 2000
)

// logVerdictChanges appends the verdicts of f that have changed to the audit log, for the incident report.
func logVerdictChanges(environment *action.Environment, incident string, f frame, changes diagnosis.ChangeTracker) error {
	isReportable := func(verdict *diagnose.Verdict) bool { return verdict.State.IsIncident() || verdict.Cause != "" }
	var records []*audit.Record
	for _, verdict := range changes.Update(f.verdicts, isReportable) {
		if len(records) < maxVerdictRecordsPerPoll && !verdict.TooNew {
			records = append(records, &audit.Record{
				Type: audit.Verdict, Incident: incident, Status: string(verdict.State), Summary: verdict.Summary,
				Scope:  audit.Scope{Context: environment.Context.Name, Cluster: f.snapshot.Cluster, Vhost: verdict.Vhost, Queue: verdict.Name},
				Detail: &audit.Detail{Queues: []audit.QueueObservation{f.queues[verdict.Key()].ToAuditRecord()}},
			})
		}
	}
	if len(records) == 0 {
		return nil
	}
	return environment.Log.AppendVerdicts(records...)
}

// loadEvents reads the end of the audit log in the background, for the timeline and the chart markers.
func (m *model) loadEvents() {
	env := m.env
	m.goroutines.Go(func() {
		events, err := fetchRecentEvents(env)
		if err != nil {
			m.send(noticeMsg{err.Error()})
			return
		}
		m.send(eventsLoadedMsg{events})
	})
}

func fetchRecentEvents(env *app.Env) ([]*audit.Event, error) {
	log, err := env.OpenLog()
	if err != nil {
		return nil, err
	}
	return log.Store().ReadLatestEvents(maxLoadedEvents)
}

// setEvents replaces the loaded events. Each open timeline keeps its selected event.
func (m *model) setEvents(events []*audit.Event) {
	for _, v := range m.views {
		if timeline, isTimeline := v.(*timelineView); isTimeline {
			timeline.preserveSelection(events)
		}
	}
	m.state.events = events
}
