package observe

import (
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// joinSeries joins the time series of q on their timestamps, and returns the samples oldest first.
func joinSeries(q management.Queue) []diagnose.Sample {
	depths := q.ReadySeries.Samples
	samples := make([]diagnose.Sample, len(depths))
	samplesByTime := make(map[int64]*diagnose.Sample, len(depths))
	for i, depth := range depths {
		s := &samples[len(depths)-1-i]
		*s = diagnose.Sample{At: depth.Timestamp, Ready: int64(depth.Sample)}
		samplesByTime[depth.Timestamp] = s
	}
	// Only the range that every series covers is complete. The broker extrapolates the newest depth, and the live depth replaces it.
	var first, last int64
	if len(depths) > 0 {
		first, last = samples[0].At, depths[0].Timestamp
	}
	addSeries := func(c management.TimeSeries, applyValue func(s *diagnose.Sample, n int64)) {
		if n := len(c.Samples); n > 0 {
			first, last = max(first, c.Samples[n-1].Timestamp), min(last, c.Samples[0].Timestamp)
		}
		for _, point := range c.Samples {
			if s := samplesByTime[point.Timestamp]; s != nil {
				applyValue(s, int64(point.Sample))
			}
		}
	}
	addSeries(q.UnackedSeries, func(s *diagnose.Sample, n int64) { s.Unacked = n })
	addSeries(q.Stats.PublishSeries, func(s *diagnose.Sample, n int64) { s.Published = n })
	addSeries(q.Stats.AckSeries, func(s *diagnose.Sample, n int64) { s.Acked = n })
	addSeries(q.Stats.RedeliverSeries, func(s *diagnose.Sample, n int64) { s.Redelivered = n })
	addSeries(q.Stats.DeliverSeries, func(s *diagnose.Sample, n int64) { s.Delivered += n })
	addSeries(q.Stats.DeliverNoAckSeries, func(s *diagnose.Sample, n int64) { s.AutoAcked += n })
	addSeries(q.Stats.GetSeries, func(s *diagnose.Sample, n int64) { s.Delivered += n; s.Polled += n })
	addSeries(q.Stats.GetNoAckSeries, func(s *diagnose.Sample, n int64) { s.AutoAcked += n; s.Polled += n })
	if len(depths) > 1 && last == depths[0].Timestamp && len(q.Stats.PublishSeries.Samples)+len(q.Stats.AckSeries.Samples) == 0 {
		last--
	}
	return slices.DeleteFunc(samples, func(s diagnose.Sample) bool { return s.At < first || s.At > last })
}

// mergeSamples returns existing with its newest samples replaced by incoming, downsampled to the broker's retention.
// It modifies neither argument, because earlier snapshots still reference existing.
func mergeSamples(existing, incoming []diagnose.Sample) []diagnose.Sample {
	if len(incoming) == 0 {
		return existing
	}
	newest := incoming[len(incoming)-1].At
	merged := make([]diagnose.Sample, 0, len(existing)+len(incoming))
	for _, s := range existing {
		age := time.Duration(newest-s.At) * time.Millisecond
		isWithinCoarseStep := len(merged) > 0 && s.At-merged[len(merged)-1].At < coarseStep.Milliseconds()
		if s.At < incoming[0].At && age <= coarseHistoryWindow && (age <= fineHistoryWindow || !isWithinCoarseStep) {
			merged = append(merged, s)
		}
	}
	return append(merged, incoming...)
}
