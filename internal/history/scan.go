package history

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/observe"
)

const (
	// scanStep is the time between two classifications of a queue that may have a backlog.
	scanStep = 30 * time.Second
	// maxScanStep replaces scanStep while a queue's samples show that its verdict cannot have changed.
	maxScanStep = 5 * time.Minute
	// recordingScanStep is the time between two classified snapshots of a recording.
	recordingScanStep = 5 * time.Second
	// minDepthGrowth is the factor by which the depth of a queue without an incident must grow to be classified before maxScanStep.
	minDepthGrowth = 1.25
)

// FindIncidents classifies the queues in scope from since to until, and returns their incidents, oldest first.
func (h *History) FindIncidents(ctx context.Context, scope observe.Scope, since, until time.Time, options diagnose.Options) ([]Incident, error) {
	groups := h.splitGroups()
	results := make([][]Incident, len(groups))
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, group := range groups {
		workers.Go(func() error {
			if ctx.Err() == nil {
				results[i] = group.scanGroup(getLater(since, h.Start), getEarlier(until, h.End), options)
			}
			return context.Cause(ctx)
		})
	}
	err := workers.Wait()
	return selectIncidents(slices.Concat(results...), scope, options), err
}

// splitGroups returns a History for each work queue with its retry and dead-letter queues.
func (h *History) splitGroups() (groups []*History) {
	groupsByKey := map[diagnose.Key]*History{}
	for _, series := range h.Queues {
		key := series.GroupKey()
		if len(series.DeadLettersFrom) > 0 {
			key = getGroupKey(diagnose.Key{Vhost: series.Vhost, Name: series.DeadLettersFrom[0]})
		}
		if groupsByKey[key] == nil {
			groupsByKey[key] = &History{Cluster: h.Cluster, Version: h.Version}
			groups = append(groups, groupsByKey[key])
		}
		groupsByKey[key].Queues = append(groupsByKey[key].Queues, series)
	}
	return groups
}

func (h *History) scanGroup(since, until time.Time, options diagnose.Options) []Incident {
	var tracker diagnose.Tracker
	var classifiedAt time.Time
	log := newIncidentLog()
	for at := since; !at.After(until); at = at.Add(scanStep) {
		isLast := until.Sub(at) < scanStep
		if isLast {
			at = until
		}
		isDue := func(series Series) bool { return series.isClassificationDue(at, classifiedAt, log.open[series.Key()]) }
		if !slices.ContainsFunc(h.Queues, isDue) && (!isLast || len(log.open) == 0) {
			continue
		}
		if at.Sub(classifiedAt) > maxScanStep+scanStep {
			tracker = diagnose.Tracker{}
		}
		snapshot := h.BuildSnapshot(at)
		log.addVerdicts(snapshot, tracker.Classify(snapshot, options))
		classifiedAt = at
	}
	// Other queues have later samples, so a queue whose samples have stopped was deleted.
	for _, series := range slices.Backward(h.Queues) {
		lastSeenAt := time.UnixMilli(series.Samples[len(series.Samples)-1].At)
		if incident := log.open[series.Key()]; incident != nil && until.Sub(lastSeenAt) > maxSampleAge && incident.updatedAt.Sub(lastSeenAt) <= maxSampleAge {
			log.endDeletedQueue(series.Key(), lastSeenAt)
		}
	}
	return log.listIncidents()
}

// isClassificationDue reports whether the verdict at a time may differ from that at classifiedAt. incident may be nil.
func (s *Series) isClassificationDue(at, classifiedAt time.Time, incident *openIncident) bool {
	index, exists := s.findSampleIndex(at)
	if !exists || at.UnixMilli()-s.Samples[index].At > maxScrapeInterval.Milliseconds() || incident == nil && !s.mayBeBacklog(index) {
		return false
	}
	previousIndex, existed := s.findSampleIndex(classifiedAt)
	if !existed || at.Sub(classifiedAt) >= maxScanStep {
		return true
	}
	current, previous := s.Samples[index], s.Samples[previousIndex]
	if incident == nil {
		return float64(getDepth(current)) > minDepthGrowth*float64(getDepth(previous)) || s.hasStopped(index) && !s.hasStopped(max(0, previousIndex-1))
	}
	isUnchangedStall := incident.End == nil && incident.current.state == diagnose.Stalled && classifiedAt.Sub(incident.Start) > maxScanStep &&
		s.hasStopped(previousIndex) && countDeliveries(current) == countDeliveries(previous) && current.Acked == previous.Acked &&
		getDepth(current) >= getDepth(previous)
	return !isUnchangedStall
}

// hasStopped reports whether nothing completed, and the depth did not decrease, in the interval that ends at index.
func (s *Series) hasStopped(index int) bool {
	current, previous := s.Samples[index], s.Samples[max(0, index-1)]
	return current.Acked+current.AutoAcked == previous.Acked+previous.AutoAcked && getDepth(current) >= getDepth(previous)
}

func (s *Series) mayBeBacklog(index int) bool {
	current, previous := s.Samples[index], s.Samples[max(0, index-1)]
	summary := bucket{maxReady: float64(current.Ready), maxUnacked: float64(current.Unacked), hasCounters: s.hasCounters(index)}
	summary.isAlwaysReady = min(current.Ready, previous.Ready) > 0
	if index > 0 {
		summary.completionRate = float64(current.Acked+current.AutoAcked-previous.Acked-previous.AutoAcked) * 1000 / float64(current.At-previous.At)
	}
	return summary.mayBeBacklog()
}

// FindRecordedIncidents is FindIncidents for the snapshots of a recording.
func FindRecordedIncidents(recording *observe.Recording, scope observe.Scope, since, until time.Time, options diagnose.Options) []Incident {
	var tracker diagnose.Tracker
	var classifiedAt time.Time
	log := newIncidentLog()
	for i := range recording.Len() {
		at := recording.FrameTime(i)
		if at.Before(since) || at.After(until) || at.Sub(classifiedAt) < recordingScanStep && i < recording.Len()-1 {
			continue
		}
		snapshot := recording.SnapshotAt(i)
		log.addVerdicts(snapshot, tracker.Classify(snapshot, options))
		for key, incident := range log.open {
			if incident.updatedAt.Before(at) {
				log.endDeletedQueue(key, at)
			}
		}
		classifiedAt = at
	}
	return selectIncidents(log.listIncidents(), scope, options)
}

// selectIncidents returns the incidents of the queues that are in scope and not ignored, oldest first. The result is not nil.
func selectIncidents(incidents []Incident, scope observe.Scope, options diagnose.Options) []Incident {
	selected := []Incident{}
	for _, incident := range incidents {
		isIgnored := options.Limits != nil && options.Limits(incident.Queue).Role == diagnose.RoleIgnore
		if scope.Match(incident.Queue) && (!isIgnored || scope.HasExactName(incident.Queue)) {
			selected = append(selected, incident)
		}
	}
	slices.SortFunc(selected, func(a, b Incident) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Queue, b.Queue))
	})
	return selected
}
