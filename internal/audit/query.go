package audit

import (
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/spillway-mq/spillway/internal/text"
)

// incidentMargin is the time before and after an incident in which a verdict without an incident ID is attributed to it.
const incidentMargin = time.Hour

// Filter selects events. A zero field matches every event.
type Filter struct {
	Since, Until           time.Time
	Queue, Actor, Incident string
	// Excludes has glob patterns. An event whose source queue matches one is omitted.
	Excludes []string
	// OmitsVerdictsAndSteps leaves only actions, notes and seals.
	OmitsVerdictsAndSteps bool
}

func (f *Filter) matchesTimeAndType(eventTime time.Time, eventType Type) bool {
	return !eventTime.Before(f.Since) && (f.Until.IsZero() || !eventTime.After(f.Until)) &&
		(!f.OmitsVerdictsAndSteps || eventType != Verdict && eventType != Step)
}

func (f *Filter) matchesQueue(queue string) bool {
	return f.Queue == "" || text.MatchGlob(f.Queue, queue)
}

func (f *Filter) matchesActor(actor string) bool {
	return f.Actor == "" || strings.EqualFold(actor, f.Actor)
}

func (f *Filter) excludesQueue(queue string) bool {
	return queue != "" && slices.ContainsFunc(f.Excludes, func(pattern string) bool { return text.MatchGlob(pattern, queue) })
}

// matchesExceptIncident applies every field of f other than Incident.
func (f *Filter) matchesExceptIncident(event *Event) bool {
	return f.matchesTimeAndType(event.Time, Type(event.Type)) && f.matchesActor(event.Actor) && !f.excludesQueue(event.Queue) &&
		(f.matchesQueue(event.Queue) || slices.ContainsFunc(event.Others, f.matchesQueue))
}

// buildSelection applies f to records that are not decoded. It omits the related verdicts of an incident.
func (f *Filter) buildSelection() selection {
	result := selection{matchesFirst: func(h *recordHeader) bool {
		return f.matchesTimeAndType(h.time, h.recordType) &&
			(f.Incident == "" || h.belongsToIncident(f.Incident)) &&
			(f.Actor == "" || f.matchesActor(h.lookupField(actorKey).Str)) &&
			(len(f.Excludes) == 0 || !f.excludesQueue(h.lookupField(queueKey).Str))
	}}
	if f.Queue != "" {
		result.matchesAny = func(h *recordHeader) bool {
			return f.matchesQueue(h.lookupField(queueKey).Str) ||
				slices.ContainsFunc(h.lookupField(othersKey).Array(), func(queue gjson.Result) bool { return f.matchesQueue(queue.Str) })
		}
	}
	return result
}

// ReadFiltered returns the events that match filter. If filter.Incident is set, it also returns the verdicts
// without an incident ID that are within incidentMargin of the incident and apply to one of its queues.
func ReadFiltered(stores []*Store, filter Filter) (*Timeline, error) {
	candidates := filter.buildSelection()
	// The related verdicts depend on all events of the incident, including those that filter omits.
	hasRelatedVerdicts := filter.Incident != "" && !filter.OmitsVerdictsAndSteps
	if hasRelatedVerdicts {
		candidates = newIncidentSelection(filter.Incident)
	}
	timeline, err := candidates.readTimeline(stores...)
	if err != nil {
		return nil, err
	}
	scope := timeline.findIncidentScope(filter.Incident)
	if hasRelatedVerdicts && len(scope.queues) > 0 {
		timeline, err = selection{matchesFirst: func(h *recordHeader) bool {
			return h.recordType == Verdict && scope.containsTime(h.time) || h.belongsToIncident(filter.Incident)
		}}.readTimeline(stores...)
	}
	if err != nil {
		return nil, err
	}
	timeline.Events = timeline.selectEvents(filter)
	return timeline, nil
}

// incidentScope is the period, including incidentMargin, and the queues of an incident.
type incidentScope struct {
	start, end time.Time
	queues     map[Location]bool
}

func (s incidentScope) containsTime(t time.Time) bool { return t.After(s.start) && t.Before(s.end) }

func (t *Timeline) findIncidentScope(incident string) incidentScope {
	scope := incidentScope{queues: map[Location]bool{}}
	for _, event := range t.Events {
		if incident == "" || !strings.EqualFold(event.Incident, incident) {
			continue
		}
		if scope.start.IsZero() {
			scope.start = event.Time.Add(-incidentMargin)
		}
		scope.end = event.Time.Add(incidentMargin)
		for _, queue := range append([]string{event.Queue}, event.Others...) {
			scope.queues[event.Location(queue)] = true
		}
	}
	return scope
}

// selectEvents returns the events that match filter, as ReadFiltered defines it.
func (t *Timeline) selectEvents(filter Filter) []*Event {
	scope := t.findIncidentScope(filter.Incident)
	selected := []*Event{}
	for _, event := range t.Events {
		isRelatedVerdict := event.Type == string(Verdict) && event.Incident == "" &&
			scope.containsTime(event.Time) && scope.queues[event.Location(event.Queue)]
		matchesIncident := filter.Incident == "" || strings.EqualFold(event.Incident, filter.Incident) || isRelatedVerdict
		if matchesIncident && filter.matchesExceptIncident(event) {
			selected = append(selected, event)
		}
	}
	return selected
}
