package history

import (
	"slices"

	"github.com/prometheus/common/model"
)

// coverage is how well a counter measures one interval.
type coverage int

const (
	// interpolated is an interval in a gap of the series. The zero value is an interval outside the series.
	interpolated coverage = iota + 1
	// partlyCovered is an interval in which the series starts or ends.
	partlyCovered
	fullyCovered
)

// increase is the change of a counter in the interval that ends at one point of a timeline.
type increase struct {
	count    float64
	coverage coverage
}

// removeResets returns points as a total that starts at their first value and never decreases.
func removeResets(points []model.SamplePair) []model.SamplePair {
	totals := slices.Clone(points)
	highest := points[0].Value
	for i := 1; i < len(points); i++ {
		value := points[i].Value
		// The management API revises its totals slightly, so only a large decrease is a reset.
		if value < highest*0.9 {
			highest = 0
		}
		totals[i].Value = totals[i-1].Value + max(0, value-highest)
		highest = max(highest, value)
	}
	return totals
}

// interpolateTotal returns the total at a time. Outside the series, it returns the nearest total.
func interpolateTotal(totals []model.SamplePair, at model.Time) (total float64, isInGap bool) {
	index := findPointIndex(totals, at)
	if index == len(totals) {
		return float64(totals[index-1].Value), false
	}
	next := totals[index]
	if index == 0 || next.Timestamp == at {
		return float64(next.Value), false
	}
	previous := totals[index-1]
	fraction := float64(at-previous.Timestamp) / float64(next.Timestamp-previous.Timestamp)
	return float64(previous.Value) + fraction*float64(next.Value-previous.Value), next.Timestamp.Sub(previous.Timestamp) > maxPointDistance
}

// addIncreases stores the increases of one series in merged, for each interval that it covers better than the series before it.
// If startsAtZero is set, a series that starts within the timeline is new, and its first value is an increase.
func addIncreases(merged []increase, timeline, points []model.SamplePair, startsAtZero bool) {
	totals := removeResets(points)
	first, last := points[0].Timestamp, points[len(points)-1].Timestamp
	firstIndex := findPointIndex(timeline, first)
	previousTotal, wasInGap := float64(totals[0].Value), false
	if startsAtZero && firstIndex > 1 && first.Sub(timeline[firstIndex-2].Timestamp) <= maxPointDistance {
		previousTotal = 0
	}
	for i := firstIndex; i < len(timeline) && (i == firstIndex || timeline[i-1].Timestamp < last); i++ {
		total, isInGap := interpolateTotal(totals, timeline[i].Timestamp)
		current := increase{total - previousTotal, fullyCovered}
		switch {
		case isInGap:
			current.coverage = interpolated
		case i == firstIndex || wasInGap || timeline[i].Timestamp > last:
			current.coverage = partlyCovered
		}
		if current.coverage > merged[i].coverage {
			merged[i] = current
		}
		previousTotal, wasInGap = total, isInGap
	}
}

// sumIncreases returns the increases of one metric on the timeline. It adds the series for which getShareKey differs,
// and treats those with the same key as replicas.
func sumIncreases(timeline []model.SamplePair, matrix model.Matrix, startsAtZero bool, getShareKey func(model.Metric) string) []increase {
	replicasByShare := map[string]model.Matrix{}
	for _, series := range matrix {
		key := getShareKey(series.Metric)
		replicasByShare[key] = append(replicasByShare[key], series)
	}
	sums, share := make([]increase, len(timeline)), make([]increase, len(timeline))
	for _, replicas := range replicasByShare {
		clear(share)
		for _, series := range replicas {
			addIncreases(share, timeline, series.Values, startsAtZero)
		}
		for i, value := range share {
			sums[i] = increase{sums[i].count + value.count, max(sums[i].coverage, value.coverage)}
		}
	}
	return sums
}
