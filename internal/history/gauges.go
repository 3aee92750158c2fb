package history

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/prometheus/common/model"
)

const (
	// maxScrapeInterval is the longest supported time between samples.
	maxScrapeInterval = time.Minute
	// maxPointDistance is the longest time between two points that is not a gap. It allows for one failed scrape.
	maxPointDistance = 2*maxScrapeInterval + maxScrapeInterval/2
	// maxPointValue rejects values that a float64 cannot count exactly.
	maxPointValue = 1 << 53
	// minComparedPointCount is the number of consecutive points that show whether two series measure the same queue.
	minComparedPointCount = 5
)

func isInvalidPoint(point model.SamplePair) bool {
	return math.IsNaN(float64(point.Value)) || point.Value < 0 || point.Value > maxPointValue
}

// findPointIndex returns the index of the first point at or after at, or len(points).
func findPointIndex(points []model.SamplePair, at model.Time) int {
	return sort.Search(len(points), func(i int) bool { return points[i].Timestamp >= at })
}

// findNearestValue returns the value of the point nearest to at, if that is within maxDistance.
func findNearestValue(points []model.SamplePair, at model.Time, maxDistance time.Duration) (value float64, isFound bool) {
	index := findPointIndex(points, at)
	for _, point := range points[max(0, index-1):min(len(points), index+1)] {
		distance := point.Timestamp.Sub(at).Abs()
		if distance <= maxDistance {
			value, isFound, maxDistance = float64(point.Value), true, distance
		}
	}
	return value, isFound
}

// measureInterval returns the median time between points, or 0 for fewer than two.
func measureInterval(points []model.SamplePair) time.Duration {
	if len(points) < 2 {
		return 0
	}
	intervals := make([]time.Duration, len(points)-1)
	for i := range intervals {
		intervals[i] = points[i+1].Timestamp.Sub(points[i].Timestamp)
	}
	slices.Sort(intervals)
	return intervals[len(intervals)/2]
}

// mergeGauges returns the longest series, with its gaps filled from the others: replicas, or the nodes that led the queue at other times.
func mergeGauges(matrix model.Matrix) []model.SamplePair {
	if len(matrix) == 0 {
		return nil
	}
	slices.SortStableFunc(matrix, func(a, b *model.SampleStream) int { return cmp.Compare(len(b.Values), len(a.Values)) })
	merged := matrix[0].Values
	for _, series := range matrix[1:] {
		minDistance := measureInterval(merged) * 3 / 4
		missing := slices.DeleteFunc(slices.Clone(series.Values), func(point model.SamplePair) bool {
			_, isCovered := findNearestValue(merged, point.Timestamp, minDistance)
			return isCovered
		})
		merged = slices.Concat(merged, missing)
		slices.SortFunc(merged, func(a, b model.SamplePair) int { return cmp.Compare(a.Timestamp, b.Timestamp) })
	}
	return merged
}

// compareGauges reports whether two depth series exist at the same time, and whether they then disagree by more than
// a difference in scrape times explains.
func compareGauges(a, b []model.SamplePair) (isConcurrent, isConflicting bool) {
	const neighborCount = 2
	concurrentCount, conflictCount := 0, 0
	for _, point := range a {
		index := findPointIndex(b, point.Timestamp)
		if index == 0 || index == len(b) || b[index].Timestamp.Sub(b[index-1].Timestamp) > maxPointDistance {
			continue
		}
		concurrentCount++
		lowest, highest := b[index].Value, b[index].Value
		for _, neighbor := range b[max(0, index-neighborCount):min(len(b), index+neighborCount)] {
			lowest, highest = min(lowest, neighbor.Value), max(highest, neighbor.Value)
		}
		conflictCount++
		if point.Value <= 2*highest+minDepthOnlyBacklog && lowest <= 2*point.Value+minDepthOnlyBacklog {
			conflictCount = 0
		}
		isConflicting = isConflicting || conflictCount >= minComparedPointCount
	}
	return concurrentCount >= minComparedPointCount, isConflicting
}

// listDifferingLabels returns LABEL=VALUE of both series for the instance, or else for the first label that differs.
func listDifferingLabels(a, b model.Metric) []string {
	for _, label := range append([]model.LabelName{"instance"}, slices.Sorted(maps.Keys(a))...) {
		if a[label] != b[label] {
			return []string{formatLabel(a, label), formatLabel(b, label)}
		}
	}
	return nil
}
