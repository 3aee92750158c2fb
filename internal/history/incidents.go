package history

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// minUnexplainedDuration is how long a backlog without counters must last to be an incident. Its verdicts rest on a few depths, which bursts also cause.
const minUnexplainedDuration = 2 * time.Minute

// Incident is a period in which a queue was stalled, slow or in a surge, or had a backlog that the depth alone cannot explain.
type Incident struct {
	Queue string `json:"queue"`
	Vhost string `json:"vhost"`
	// State and Cause are those under which the backlog grew most. A backlog that then clears too slowly does not replace them.
	State diagnose.State `json:"state"`
	Cause diagnose.Cause `json:"cause"`
	Start time.Time      `json:"start"`
	// End is when the queue began to drain or was healthy again. It is nil if the incident lasts at the end of the range.
	End *time.Time `json:"end"`
	// PeakDepth and MaxWaitSeconds include the time in which the backlog drained.
	PeakDepth      int64    `json:"peak_depth"`
	MaxWaitSeconds *float64 `json:"max_wait_seconds"`
	// PeakAt is a time at which the queue had State and Cause, with its largest depth in that state.
	PeakAt time.Time `json:"-"`
}

type classification struct {
	state diagnose.State
	cause diagnose.Cause
}

// classificationStats summarizes the verdicts of one incident that have the same classification.
type classificationStats struct {
	// growth is the number of messages by which PeakDepth rose.
	growth    int64
	duration  time.Duration
	peakDepth int64
	peakAt    time.Time
}

// openIncident is an incident whose queue has not been healthy since it began.
type openIncident struct {
	Incident
	stats       map[classification]classificationStats
	current     classification
	updatedAt   time.Time
	isDepthOnly bool
}

// incidentLog converts successive verdicts to incidents.
type incidentLog struct {
	open   map[diagnose.Key]*openIncident
	closed []Incident
	// previousEnds has the end of each queue's previous incident.
	previousEnds map[diagnose.Key]time.Time
}

func newIncidentLog() *incidentLog {
	return &incidentLog{open: map[diagnose.Key]*openIncident{}, previousEnds: map[diagnose.Key]time.Time{}}
}

// addVerdicts updates the incidents. A queue that snapshot lacks, or whose statistics are stale, keeps its incident open.
func (l *incidentLog) addVerdicts(snapshot *diagnose.Snapshot, verdicts []*diagnose.Verdict) {
	queues := indexQueues(snapshot)
	for _, verdict := range verdicts {
		queue, incident := queues[verdict.Key()], l.open[verdict.Key()]
		isActive := verdict.State.IsIncident() || IsUnexplainedBacklog(verdict, queue) && *verdict.Depth() > minDepthOnlyBacklog
		if incident == nil && isActive {
			incident = l.openIncident(snapshot.At, verdict, queue)
		}
		if incident == nil {
			continue
		}
		incident.addVerdict(snapshot.At, verdict, queue, isActive)
		if verdict.State == diagnose.Healthy || verdict.State == diagnose.Parked {
			l.closeIncident(verdict.Key())
		}
	}
}

// IsUnexplainedBacklog reports whether verdict is unknown only because queue has no counters.
func IsUnexplainedBacklog(verdict *diagnose.Verdict, queue *diagnose.Queue) bool {
	return verdict.State == diagnose.Unknown && queue.DepthOnly && verdict.Ready != nil && len(queue.Samples) > 1 &&
		verdict.AgeSeconds <= maxScrapeInterval.Seconds()
}

func (l *incidentLog) openIncident(at time.Time, verdict *diagnose.Verdict, queue *diagnose.Queue) *openIncident {
	start := findBacklogStart(at, queue.Samples)
	if verdict.Since != nil {
		start = *verdict.Since
	}
	incident := &openIncident{
		Incident: Incident{Queue: verdict.Name, Vhost: verdict.Vhost, Start: getLater(start, l.previousEnds[verdict.Key()]).UTC().Truncate(time.Second)},
		stats:    map[classification]classificationStats{}, updatedAt: at, isDepthOnly: queue.DepthOnly,
	}
	l.open[verdict.Key()] = incident
	return incident
}

// findBacklogStart returns the time of the last sample with a usual depth, or of the oldest sample if the depth never was lower.
func findBacklogStart(at time.Time, samples []diagnose.Sample) time.Time {
	if len(samples) == 0 {
		return at
	}
	depths := make([]int64, len(samples))
	for i, sample := range samples {
		depths[i] = getDepth(sample)
	}
	// The backlog can fill most of the samples, so the usual depth is also bounded by the lowest one.
	sorted := slices.Sorted(slices.Values(depths))
	usualDepth := min(sorted[len(sorted)/2], sorted[0]+minDepthOnlyBacklog, depths[len(depths)-1]-1)
	index := len(samples) - 1
	for index > 0 && depths[index] > usualDepth {
		index--
	}
	return time.UnixMilli(samples[index].At)
}

func getDepth(sample diagnose.Sample) int64 { return sample.Ready + sample.Unacked }

func (i *openIncident) addVerdict(at time.Time, verdict *diagnose.Verdict, queue *diagnose.Queue, isActive bool) {
	if i.End == nil && len(i.stats) > 0 {
		stats := i.stats[i.current]
		stats.duration += at.Sub(i.updatedAt)
		i.stats[i.current] = stats
	}
	i.updatedAt = at
	var depth int64
	if verdict.Ready != nil {
		depth = *verdict.Depth()
	}
	previousPeak := i.PeakDepth
	i.PeakDepth = max(i.PeakDepth, depth)
	for _, sample := range queue.Samples {
		if sample.At >= i.Start.UnixMilli() {
			i.PeakDepth = max(i.PeakDepth, getDepth(sample))
		}
	}
	wait := cmp.Or(verdict.OldestSeconds, verdict.WaitSeconds)
	if wait != nil && !queue.DepthOnly && (i.MaxWaitSeconds == nil || *wait > *i.MaxWaitSeconds) {
		i.MaxWaitSeconds = wait
	}
	switch {
	case isActive:
		i.End, i.current = nil, classification{verdict.State, verdict.Cause}
		stats := i.stats[i.current]
		// The growth before the first verdict is not evidence for it.
		if len(i.stats) > 0 {
			stats.growth += i.PeakDepth - previousPeak
		}
		if depth >= stats.peakDepth {
			stats.peakDepth, stats.peakAt = depth, at
		}
		i.stats[i.current] = stats
	case verdict.State != diagnose.Unknown && i.End == nil:
		i.End = new(at.UTC().Truncate(time.Second))
	}
}

func (l *incidentLog) closeIncident(key diagnose.Key) {
	incident := l.open[key]
	delete(l.open, key)
	dominant := slices.MaxFunc(slices.Collect(maps.Keys(incident.stats)), func(a, b classification) int {
		first, second := incident.stats[a], incident.stats[b]
		return cmp.Or(cmp.Compare(first.growth, second.growth), cmp.Compare(first.duration, second.duration), first.peakAt.Compare(second.peakAt))
	})
	incident.State, incident.Cause, incident.PeakAt = dominant.state, dominant.cause, incident.stats[dominant].peakAt
	if incident.End != nil {
		l.previousEnds[key] = *incident.End
	}
	isBurst := incident.isDepthOnly && incident.Cause != diagnose.NoConsumers && incident.End != nil && incident.stats[dominant].duration < minUnexplainedDuration
	if !isBurst {
		l.closed = append(l.closed, incident.Incident)
	}
}

// endDeletedQueue ends the incident of a queue that no longer exists, if it has one.
func (l *incidentLog) endDeletedQueue(key diagnose.Key, lastSeenAt time.Time) {
	incident := l.open[key]
	if incident != nil {
		incident.End = cmp.Or(incident.End, new(lastSeenAt.UTC().Truncate(time.Second)))
		l.closeIncident(key)
	}
}

// listIncidents closes the open incidents, and returns all.
func (l *incidentLog) listIncidents() []Incident {
	for key := range l.open {
		l.closeIncident(key)
	}
	return l.closed
}
