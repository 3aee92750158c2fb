package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
)

const (
	// historyLookback is the time before the first event in which an incident's start is searched for.
	historyLookback = 3 * time.Hour
	// historyLookahead is the time after the last event in which the recovery is searched for.
	historyLookahead = 12 * time.Hour
	// maxHistorySpan bounds the query for a report on a whole log. The latest events have priority.
	maxHistorySpan = 48 * time.Hour
	// A chart extends before the start and after the recovery by chartMarginRatio of the incident, and by at least minChartMarginSeconds.
	chartMarginRatio      = 0.1
	minChartMarginSeconds = 60.0
	// loggedStepSeconds is the interval of the broker's samples in the log.
	loggedStepSeconds = 5.0
)

// QueueHistory is what a history source has about one queue. Both lists are in chronological order.
type QueueHistory struct {
	Points    [][4]float64
	Diagnoses []Diagnosis
}

// ComputeHistoryRange returns the time range for which history can complete r. NeedsHistory must be true.
func (r *Report) ComputeHistoryRange(now time.Time) (start, end time.Time) {
	events := r.selectDetailedEvents()
	end = resolveEndTime(events[len(events)-1]).Add(historyLookahead)
	if end.After(now) {
		end = now
	}
	start = events[0].Time.Add(-historyLookback)
	if end.Sub(start) > maxHistorySpan {
		start = end.Add(-maxHistorySpan)
	}
	return start, end
}

// NeedsHistory reports whether r has queues, and the log does not cover every episode from its start until after its recovery.
func (r *Report) NeedsHistory() bool {
	isPartial := func(episode *Episode) bool {
		if !episode.IsComplete || episode.IsStartEstimated {
			return true
		}
		// A queue is healthy once its wait is short, so the end of the drain can follow the last logged point.
		return len(selectPoints(r.findPoints(episode.Location()), toSeconds(*episode.Recovered)+minChartMarginSeconds, math.Inf(1))) == 0
	}
	return len(r.selectedQueues) > 0 && (r.Summary == nil || isPartial(r.Summary) || slices.ContainsFunc(r.OtherEpisodes, isPartial))
}

// RecordHistoryFailure adds to r.Missing why history could not be read.
func (r *Report) RecordHistoryFailure(description string) {
	r.historyFailures = append(r.historyFailures, MissingData{MissingHistory, description})
	r.summarizeEpisodes()
}

// AddHistory fills the times for which the log has no data, and computes the summary again.
func (r *Report) AddHistory(histories map[audit.Location]QueueHistory) {
	loggedRange := r.computeCurveRange()
	curves := []*Curve{}
	for _, location := range r.selectedQueues {
		history, logged := histories[location], r.diagnoses[location]
		if history.startsAfterRecovery(logged[len(logged)-1].Time) {
			r.historyFailures = append(r.historyFailures, MissingData{MissingHistory, fmt.Sprintf(
				"The history of %s begins at %s UTC, when it was already healthy; read a longer one with --history URL.",
				location.Queue, formatTimestamp(toTime(history.Points[0][timeColumn])))})
			history = QueueHistory{}
		}
		r.diagnoses[location] = append(logged, removeContradicted(history.Diagnoses, logged)...)
		curves = appendCurve(curves, location, mergePoints(r.findPoints(location), history.Points))
	}
	r.Curves = curves
	r.summarizeEpisodes()
	r.trimCurves(loggedRange)
}

// ListHistoryQueues returns the queues that AddHistory uses.
func (r *Report) ListHistoryQueues() []audit.Location { return r.selectedQueues }

// startsAfterRecovery reports whether h begins after a gap that follows lastLoggedTime, with a healthy queue.
// Its first healthy verdict would then be mistaken for the recovery.
func (h QueueHistory) startsAfterRecovery(lastLoggedTime time.Time) bool {
	index := slices.IndexFunc(h.Diagnoses, func(d Diagnosis) bool { return d.State != diagnose.Unknown })
	return len(h.Points) > 0 && h.Points[0][timeColumn]-toSeconds(lastLoggedTime) > maxSampleGapSeconds &&
		index >= 0 && h.Diagnoses[index].State == diagnose.Healthy
}

// removeContradicted returns the history verdicts that are not healthy where the log shows an incident.
// History lacks the consumers and may lack the counters, so it can miss an incident that the log has.
func removeContradicted(history, logged []Diagnosis) []Diagnosis {
	return slices.DeleteFunc(slices.Clone(history), func(candidate Diagnosis) bool {
		return !candidate.State.IsIncident() && slices.ContainsFunc(logged, func(d Diagnosis) bool {
			return d.State.IsIncident() && d.Since != nil && !candidate.Time.Before(*d.Since) && !candidate.Time.After(d.Time)
		})
	})
}

// mergePoints returns logged, and the points of history that have no logged point within loggedStepSeconds.
func mergePoints(logged, history [][4]float64) [][4]float64 {
	merged := slices.Clone(logged)
	for _, point := range history {
		if len(selectPoints(logged, point[timeColumn]-loggedStepSeconds+1, point[timeColumn]+loggedStepSeconds-1)) == 0 {
			merged = append(merged, point)
		}
	}
	slices.SortFunc(merged, comparePointTimes)
	return merged
}

func (r *Report) computeCurveRange() timeAxis {
	axis := timeAxis{math.Inf(1), math.Inf(-1)}
	for _, curve := range r.Curves {
		axis.start = min(axis.start, curve.Points[0][timeColumn])
		axis.end = max(axis.end, curve.Points[len(curve.Points)-1][timeColumn])
	}
	return axis
}

// listEpisodes returns Summary, if there is one, and OtherEpisodes.
func (r *Report) listEpisodes() []*Episode {
	if r.Summary == nil {
		return nil
	}
	return append([]*Episode{r.Summary}, r.OtherEpisodes...)
}

// trimCurves removes the points that are outside both loggedRange and every episode with its margin.
func (r *Report) trimCurves(loggedRange timeAxis) {
	start, end := loggedRange.start, loggedRange.end
	for _, episode := range r.listEpisodes() {
		margin := max(minChartMarginSeconds, chartMarginRatio*float64(getValueOrZero(episode.RecoverSeconds)))
		start = min(start, toSeconds(episode.Start)-margin)
		if episode.Recovered == nil {
			end = math.Inf(1)
		} else {
			end = max(end, toSeconds(*episode.Recovered)+margin)
		}
	}
	curves := []*Curve{}
	for _, curve := range r.Curves {
		curves = appendCurve(curves, curve.Location(), selectPoints(curve.Points, start, end))
	}
	r.Curves = curves
}
