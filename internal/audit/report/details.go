package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
)

// Diagnosis is the verdict of a queue at one time.
type Diagnosis struct {
	Time          time.Time
	State         diagnose.State
	Cause         string
	Summary       string
	Since         *time.Time
	OldestSeconds *float64
	Depth         *int64

	isLogged bool
}

// pointIndex holds the points of each queue by Unix time, which deduplicates overlapping records.
type pointIndex map[audit.Location]map[float64][4]float64

func comparePointTimes(a, b [4]float64) int { return cmp.Compare(a[timeColumn], b[timeColumn]) }

// loadDetails sets r.Curves, r.verdicts and r.diagnoses from the records of the latest events, and removes repeated verdicts from r.Events.
func (r *Report) loadDetails() error {
	events := r.selectDetailedEvents()
	records, err := audit.LoadRecords(events...)
	if err != nil {
		return err
	}
	points := pointIndex{}
	for _, event := range events {
		for _, record := range records[event] {
			if record.Detail != nil {
				r.addVerdicts(event, record.Type, record.Detail.Queues)
				r.addDiagnoses(&record)
				points.addObservations(record.Scope, record.Detail.Queues)
			}
		}
	}
	r.buildCurves(points, events)
	r.removeRepeatedVerdicts(records)
	return nil
}

// removeRepeatedVerdicts removes the verdicts that a second process logged, as in the logs of two machines.
func (r *Report) removeRepeatedVerdicts(records map[*audit.Event][]audit.Record) {
	lastVerdicts := map[audit.Location]*audit.Record{}
	distinctEvents := make([]*audit.Event, 0, len(r.Events))
	for _, event := range r.Events {
		if event.Type == string(audit.Verdict) && len(records[event]) > 0 {
			location, record := event.Location(event.Queue), &records[event][0]
			previous := lastVerdicts[location]
			lastVerdicts[location] = record
			if previous != nil && record.RepeatsVerdict(previous) {
				continue
			}
		}
		distinctEvents = append(distinctEvents, event)
	}
	r.Events = distinctEvents
}

func (r *Report) addVerdicts(event *audit.Event, recordType audit.Type, observations []audit.QueueObservation) {
	var states []string
	for _, observation := range observations {
		state := observation.Queue + " was " + observation.State
		if observation.Cause != "" {
			state += " (" + observation.Cause + ")"
		}
		states = append(states, state)
	}
	if len(states) == 0 {
		return
	}
	switch recordType {
	case audit.Intent:
		r.verdicts[event] = append(r.verdicts[event], "Before: "+strings.Join(states, "; ")+".")
	case audit.Outcome:
		r.verdicts[event] = append(r.verdicts[event], "After: "+strings.Join(states, "; ")+".")
	}
}

func (r *Report) addDiagnoses(record *audit.Record) {
	for _, observation := range record.Detail.Queues {
		location := record.Location(observation.Queue)
		r.diagnoses[location] = append(r.diagnoses[location], Diagnosis{
			Time: record.Time, State: diagnose.State(observation.State), Cause: observation.Cause, Summary: observation.Summary,
			Since: observation.Since, OldestSeconds: observation.OldestSeconds, Depth: observation.Depth, isLogged: true,
		})
	}
}

func (index pointIndex) addObservations(scope audit.Scope, observations []audit.QueueObservation) {
	for _, observation := range observations {
		location := scope.Location(observation.Queue)
		if index[location] == nil {
			index[location] = map[float64][4]float64{}
		}
		for _, point := range observation.Curve {
			index[location][point[timeColumn]] = point
		}
	}
}

// buildCurves sets r.Curves to at most maxCurves queues: first those with an incident verdict, and among equals those that an action changed.
func (r *Report) buildCurves(points pointIndex, events []*audit.Event) {
	priorities := map[audit.Location]int{}
	for _, event := range events {
		if event.Type == audit.ActionEvent {
			priorities[event.Location(event.Queue)] = 1
		}
	}
	for location, diagnoses := range r.diagnoses {
		if slices.ContainsFunc(diagnoses, func(d Diagnosis) bool { return d.State.IsIncident() }) {
			priorities[location] += 2
		}
	}
	queues := slices.SortedFunc(maps.Keys(points), func(a, b audit.Location) int {
		return cmp.Or(cmp.Compare(priorities[b], priorities[a]), compareLocations(a, b))
	})
	r.selectedQueues = queues[:min(len(queues), maxCurves)]
	for _, location := range r.selectedQueues {
		r.Curves = appendCurve(r.Curves, location, slices.SortedFunc(maps.Values(points[location]), comparePointTimes))
	}
}

// appendCurve appends a curve to curves, unless it has too few points for a line.
func appendCurve(curves []*Curve, location audit.Location, points [][4]float64) []*Curve {
	if len(points) < 2 {
		return curves
	}
	return append(curves, &Curve{location.Cluster, location.Vhost, location.Queue, points})
}

func compareLocations(a, b audit.Location) int {
	return slices.Compare([]string{a.Queue, a.Vhost, a.Cluster}, []string{b.Queue, b.Vhost, b.Cluster})
}

// findPoints returns the curve of a queue, or nil if it has none.
func (r *Report) findPoints(location audit.Location) [][4]float64 {
	for _, curve := range r.Curves {
		if curve.Location() == location {
			return curve.Points
		}
	}
	return nil
}
