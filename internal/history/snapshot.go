package history

import (
	"slices"
	"sort"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// The classifier is tuned to the broker's retention: fine samples for fineWindow, and coarse ones for the rest of Lookback.
const (
	fineStep, fineWindow = 5 * time.Second, 10 * time.Minute
	coarseStep           = time.Minute
	// trendWindow covers the window in which the classifier measures the trend of a depth.
	trendWindow = 20 * time.Second
	// stabilityWindow has enough scrapes for the depth of a healthy queue to fall at least once.
	stabilityWindow = 3 * time.Minute
	// maxInFlightCount is the unacked count above which consumers may be hoarding a backlog.
	maxInFlightCount = 1000
	// scrapeJitter is how much earlier or later than its schedule a sample may be.
	scrapeJitter = time.Second
	// maxSampleAge is the age of its newest sample at which a queue no longer exists. It is the lookback delta of Prometheus.
	maxSampleAge = 5 * time.Minute
)

// BuildSnapshot returns the queues as they were at a time. It uses no later sample.
func (h *History) BuildSnapshot(at time.Time) *diagnose.Snapshot {
	snapshot := &diagnose.Snapshot{At: at.UTC().Truncate(time.Millisecond), Cluster: h.Cluster, Version: h.Version}
	for i := range h.Queues {
		index, exists := h.Queues[i].findSampleIndex(at)
		if exists {
			snapshot.Queues = append(snapshot.Queues, h.Queues[i].buildQueue(index))
		}
	}
	return snapshot
}

// findSampleIndex returns the index of the newest sample at a time, and whether the queue exists then.
func (s *Series) findSampleIndex(at time.Time) (index int, exists bool) {
	index = sort.Search(len(s.Samples), func(i int) bool { return s.Samples[i].At > at.UnixMilli() }) - 1
	return index, index >= 0 && at.UnixMilli()-s.Samples[index].At <= maxSampleAge.Milliseconds()
}

func (s *Series) hasCounters(index int) bool {
	return !s.DepthOnly && (s.Details == nil || s.Details[index].HasCounters)
}

// buildQueue returns the queue at the sample with that index. It keeps the queue's settings, and omits what is known only of the present.
func (s *Series) buildQueue(index int) diagnose.Queue {
	queue, newest := s.Queue, s.Samples[index]
	queue.Down, queue.Moving, queue.Delayed, queue.HeadTime, queue.PendingDeadLetters = "", false, nil, nil, 0
	queue.Ready, queue.Unacked, queue.Consumers = new(newest.Ready), new(newest.Unacked), s.findConsumerCount(index)
	queue.ConsumerDetails = nil
	for _, c := range s.ConsumerDetails {
		if c.Since != nil && c.Since.UnixMilli() <= newest.At {
			c.Unacked, c.Activity, c.Offsets, c.ReceiveBytesRate, c.HasMissedHeartbeats = nil, nil, nil, nil, false
			queue.ConsumerDetails = append(queue.ConsumerDetails, c)
		}
	}
	queue.DepthOnly = !s.hasCounters(index)
	queue.Samples = s.downsampleHistory(index)
	if queue.DepthOnly && !hasNoConsumers(&queue) && isDepthStable(queue.Samples) {
		queue.Samples, queue.CurrentRates = nil, &diagnose.CurrentRates{}
	} else if queue.DepthOnly {
		queue.Samples = interpolateRecentDepths(queue.Samples)
	}
	return queue
}

func hasNoConsumers(queue *diagnose.Queue) bool {
	return queue.Consumers != nil && *queue.Consumers == 0
}

// isDepthStable reports whether few messages are ready, and the depth has not only risen in the last stabilityWindow.
// The classifier looks for that in 15 s, which is at most one scrape. Such a queue is passed to it as an observer passes one without a backlog.
func isDepthStable(samples []diagnose.Sample) bool {
	newest := samples[len(samples)-1]
	if newest.Ready > minDepthOnlyBacklog || newest.Unacked > maxInFlightCount {
		return false
	}
	hasRisen := false
	for i := len(samples) - 1; i > 0 && newest.At-samples[i].At <= stabilityWindow.Milliseconds(); i-- {
		if getDepth(samples[i]) < getDepth(samples[i-1]) || getDepth(samples[i-1]) == 0 && getDepth(newest) <= minDepthOnlyBacklog {
			return true
		}
		hasRisen = hasRisen || getDepth(samples[i]) > getDepth(samples[i-1])
	}
	return newest.Ready == 0 && !hasRisen
}

// findConsumerCount returns nil if the count is unknown. The broker keeps no history of it, but ready messages
// with no delivery and none unacked show that it was 0.
func (s *Series) findConsumerCount(index int) *int64 {
	if s.Details != nil && s.Details[index].ConsumerCount >= 0 {
		return new(s.Details[index].ConsumerCount)
	}
	current, previous := s.Samples[index], s.Samples[max(0, index-1)]
	if s.hasCounters(index) && min(current.Ready, previous.Ready) > 0 && current.Unacked == 0 && countDeliveries(current) == countDeliveries(previous) {
		return new(int64(0))
	}
	return nil
}

func countDeliveries(sample diagnose.Sample) int64 { return sample.Delivered + sample.AutoAcked }

// downsampleHistory returns the samples of the Lookback that ends at index, no closer together than the broker's.
// If the newest sample has counters, it omits those that have none.
func (s *Series) downsampleHistory(index int) []diagnose.Sample {
	newest := s.Samples[index]
	samples := append(make([]diagnose.Sample, 0, fineWindow/fineStep+Lookback/coarseStep), newest)
	for i := index - 1; i >= 0 && newest.At-s.Samples[i].At <= Lookback.Milliseconds(); i-- {
		step := fineStep
		if newest.At-s.Samples[i].At > fineWindow.Milliseconds() {
			step = coarseStep
		}
		if samples[len(samples)-1].At-s.Samples[i].At >= (step-scrapeJitter).Milliseconds() && (s.hasCounters(i) || !s.hasCounters(index)) {
			samples = append(samples, s.Samples[i])
		}
	}
	slices.Reverse(samples)
	return samples
}

// interpolateRecentDepths adds a sample for each second of the last trendWindow. The classifier takes the live depth for a reading
// after the newest sample. Here the two are equal, so without counters it would find no trend in one long interval.
func interpolateRecentDepths(samples []diagnose.Sample) []diagnose.Sample {
	windowStart := samples[len(samples)-1].At - trendWindow.Milliseconds()
	result := []diagnose.Sample{samples[0]}
	for i := 1; i < len(samples); i++ {
		a, b := samples[i-1], samples[i]
		for at := max(a.At, windowStart) + 1000; at < b.At && b.At-a.At <= maxPointDistance.Milliseconds(); at += 1000 {
			sample := a
			sample.At = at
			sample.Ready += (b.Ready - a.Ready) * (at - a.At) / (b.At - a.At)
			sample.Unacked += (b.Unacked - a.Unacked) * (at - a.At) / (b.At - a.At)
			result = append(result, sample)
		}
		result = append(result, b)
	}
	return result
}

// Timeline presents a History as a sequence of snapshots, fineStep apart.
type Timeline struct {
	history    *History
	start      time.Time
	frameCount int
}

// NewTimeline returns the snapshots from about start to the end of h, and the index of the one at the time at.
func NewTimeline(h *History, start, at time.Time) (timeline *Timeline, index int) {
	index = int(max(0, at.Sub(getLater(start, h.Start))) / fineStep)
	laterCount := int(max(0, h.End.Sub(at)) / fineStep)
	return &Timeline{history: h, start: at.Add(-time.Duration(index) * fineStep), frameCount: index + 1 + laterCount}, index
}

// Len is the number of snapshots.
func (t *Timeline) Len() int { return t.frameCount }

// FrameTime returns the time of the snapshot at index.
func (t *Timeline) FrameTime(index int) time.Time {
	return t.start.Add(time.Duration(index) * fineStep)
}

// SnapshotAt returns the snapshot at index.
func (t *Timeline) SnapshotAt(index int) *diagnose.Snapshot {
	return t.history.BuildSnapshot(t.FrameTime(index))
}
