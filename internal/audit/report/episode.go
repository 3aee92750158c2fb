package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
)

const (
	// relapseWindow is the time after a recovery in which a new incident verdict continues the same episode.
	relapseWindow = 5 * time.Minute
	// minCauseDuration is how long another cause must last to be listed. An action such as kick changes the verdict briefly.
	minCauseDuration = time.Minute
	// maxOtherEpisodes keeps the table short when every queue of a broker failed.
	maxOtherEpisodes = 20
)

// Episode is one incident of one queue, from its start until it is healthy again. A nil figure is not known.
type Episode struct {
	Cluster string `json:"cluster"`
	Vhost   string `json:"vhost"`
	Queue   string `json:"queue"`
	// State, Cause and Description are those of the first verdict with the most severe state.
	State       diagnose.State `json:"state"`
	Cause       string         `json:"cause"`
	Description string         `json:"description"`
	OtherCauses []string       `json:"other_causes"`

	Start time.Time `json:"start"`
	// IsStartEstimated is set if no verdict has a start time, so that Start comes from the curve or from the time of the first verdict.
	IsStartEstimated bool `json:"start_estimated"`
	// Detected is the time of the first logged event about the queue, and Recovered that of the first healthy verdict.
	Detected  *time.Time `json:"detected"`
	Recovered *time.Time `json:"recovered"`
	// DetectSeconds and RecoverSeconds count from Start.
	DetectSeconds  *int64 `json:"time_to_detect_seconds"`
	RecoverSeconds *int64 `json:"time_to_recover_seconds"`

	PeakDepth      *int64     `json:"peak_depth"`
	PeakTime       *time.Time `json:"peak_time"`
	MaxWaitSeconds *int64     `json:"max_wait_seconds"`
	// IsComplete is set if the curve covers Start to Recovered without a gap. Otherwise PeakDepth and MaxWaitSeconds are lower bounds.
	IsComplete bool `json:"complete"`

	diagnoses []Diagnosis // from the first incident verdict to the last one before the recovery
}

// Location identifies the queue of e.
func (e *Episode) Location() audit.Location {
	return audit.Location{Cluster: e.Cluster, Vhost: e.Vhost, Queue: e.Queue}
}

// summarizeEpisodes sets r.Summary, r.OtherEpisodes and r.Missing from the diagnoses and the curves.
func (r *Report) summarizeEpisodes() {
	episodes := []*Episode{}
	for location, diagnoses := range r.diagnoses {
		slices.SortStableFunc(diagnoses, func(a, b Diagnosis) int { return a.Time.Compare(b.Time) })
		for _, episode := range splitEpisodes(location, diagnoses) {
			episode.computeFigures(r.findPoints(location), r.selectDetailedEvents())
			if episode.overlapsLog(diagnoses) {
				episodes = append(episodes, episode)
			}
		}
	}
	slices.SortFunc(episodes, func(a, b *Episode) int {
		return cmp.Or(cmp.Compare(getValueOrZero(b.PeakDepth), getValueOrZero(a.PeakDepth)), a.Start.Compare(b.Start), compareLocations(a.Location(), b.Location()))
	})
	r.Summary, r.OtherEpisodes = nil, episodes
	if len(episodes) > 0 {
		r.Summary, r.OtherEpisodes = episodes[0], episodes[1:min(len(episodes), 1+maxOtherEpisodes)]
	}
	r.Missing = r.listMissingData(len(episodes))
}

func getValueOrZero(value *int64) int64 {
	if value == nil {
		return 0
	}
	return *value
}

// splitEpisodes groups the diagnoses of one queue, which are in chronological order.
func splitEpisodes(location audit.Location, diagnoses []Diagnosis) (episodes []*Episode) {
	var current *Episode
	for _, diagnosis := range diagnoses {
		if diagnosis.State.IsIncident() {
			if current == nil || current.Recovered != nil && diagnosis.Time.Sub(*current.Recovered) > relapseWindow {
				current = &Episode{Cluster: location.Cluster, Vhost: location.Vhost, Queue: location.Queue, OtherCauses: []string{}}
				episodes = append(episodes, current)
			}
			current.Recovered = nil
		}
		if current == nil || current.Recovered != nil {
			continue
		}
		if diagnosis.State == diagnose.Healthy {
			current.Recovered = new(diagnosis.Time.UTC().Truncate(time.Second))
		} else {
			current.diagnoses = append(current.diagnoses, diagnosis)
		}
	}
	return episodes
}

// overlapsLog reports whether the log observed the queue during e or just after it. History can also contain unrelated episodes.
func (e *Episode) overlapsLog(diagnoses []Diagnosis) bool {
	return slices.ContainsFunc(diagnoses, func(d Diagnosis) bool {
		return d.isLogged && !d.Time.Before(e.Start) && (e.Recovered == nil || d.Time.Sub(*e.Recovered) <= relapseWindow)
	})
}

func (e *Episode) computeFigures(points [][4]float64, events []*audit.Event) {
	e.selectCause()
	e.selectStart(points)
	e.measureCurve(points)
	for _, event := range events {
		if event.Time.Before(e.Start) || e.Recovered != nil && event.Time.After(*e.Recovered) {
			continue
		}
		if e.Detected == nil && e.isDetectedBy(event) {
			e.Detected = new(event.Time.UTC().Truncate(time.Second))
			e.DetectSeconds = new(e.Detected.Unix() - e.Start.Unix())
		}
		if event.Remaining != nil && event.Location(event.Queue) == e.Location() {
			e.raisePeakDepth(*event.Remaining, resolveEndTime(event))
		}
	}
	if e.Recovered != nil {
		e.RecoverSeconds = new(e.Recovered.Unix() - e.Start.Unix())
	}
}

// isDetectedBy reports whether event shows that someone knew of the episode.
func (e *Episode) isDetectedBy(event *audit.Event) bool {
	switch event.Type {
	case string(audit.Note):
		return event.Queue == e.Queue || event.Queue == "" && event.Incident != ""
	case string(audit.Verdict):
		return event.Location(event.Queue) == e.Location() && event.Status != string(diagnose.Healthy)
	}
	return involvesQueue(event, e.Location())
}

// involvesQueue reports whether location is the source or a destination of event.
func involvesQueue(event *audit.Event, location audit.Location) bool {
	return event.Location(location.Queue) == location && (event.Queue == location.Queue || slices.Contains(event.Others, location.Queue))
}

func (e *Episode) selectCause() {
	// diagnose.States is ordered by severity. MinFunc returns the first of equal elements.
	worst := slices.MinFunc(e.diagnoses, func(a, b Diagnosis) int { return cmp.Compare(rankState(a.State), rankState(b.State)) })
	// A logged verdict has seen the consumers and the queue's settings, which history lacks.
	loggedIndex := slices.IndexFunc(e.diagnoses, func(d Diagnosis) bool { return d.isLogged && d.State == worst.State })
	if loggedIndex >= 0 {
		worst = e.diagnoses[loggedIndex]
	}
	e.State, e.Cause, e.Description = worst.State, worst.Cause, worst.Summary
	for i, diagnosis := range e.diagnoses {
		isOtherCause := diagnosis.isLogged && diagnosis.State.IsIncident() && diagnosis.Cause != "" && diagnosis.Cause != e.Cause
		if isOtherCause && !slices.Contains(e.OtherCauses, diagnosis.Cause) && !e.isTransient(i) {
			e.OtherCauses = append(e.OtherCauses, diagnosis.Cause)
		}
	}
}

// isTransient reports whether the cause of e.diagnoses[index] was replaced, or the queue recovered, within minCauseDuration.
func (e *Episode) isTransient(index int) bool {
	first, end := e.diagnoses[index], e.Recovered
	for _, later := range e.diagnoses[index:] {
		if later.isLogged && later.Cause != first.Cause {
			end = &later.Time
			break
		}
	}
	return end != nil && end.Sub(first.Time) < minCauseDuration
}

// rankState returns 0 for the most severe state. A state that this release does not know is last.
func rankState(state diagnose.State) int {
	index := slices.Index(diagnose.States, state)
	if index < 0 {
		return len(diagnose.States)
	}
	return index
}

// selectStart uses the start time of the first logged incident verdict, which a version 1 log lacks.
// History has coarser samples, so its start time is used only if it is clearly earlier.
func (e *Episode) selectStart(points [][4]float64) {
	first := e.diagnoses[0]
	loggedIndex := slices.IndexFunc(e.diagnoses, func(d Diagnosis) bool { return d.isLogged && d.State.IsIncident() })
	if loggedIndex > 0 && e.diagnoses[loggedIndex].findStart(points).Sub(first.findStart(points)).Seconds() <= maxSampleGapSeconds {
		first = e.diagnoses[loggedIndex]
	}
	e.Start, e.IsStartEstimated = first.findStart(points), first.Since == nil
}

// findStart returns Since, or else an estimate from points. The result is not after Time, even if the broker's clock is ahead.
func (d Diagnosis) findStart(points [][4]float64) time.Time {
	start := estimateOnset(points, d.Time)
	if d.Since != nil {
		start = *d.Since
	}
	return time.Unix(min(start.Unix(), d.Time.Unix()), 0).UTC()
}
