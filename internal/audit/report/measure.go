package report

import (
	"math"
	"slices"
	"sort"
	"time"
)

// normalWaitSeconds is the depth, in seconds of arrivals, that is not yet part of a backlog when its onset is estimated.
const normalWaitSeconds = 2

func toSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func toTime(seconds float64) time.Time { return time.Unix(int64(seconds), 0).UTC() }

// selectPoints returns the points from start to end inclusive, in Unix seconds.
func selectPoints(points [][4]float64, start, end float64) [][4]float64 {
	points = points[sort.Search(len(points), func(i int) bool { return points[i][timeColumn] >= start }):]
	return points[:sort.Search(len(points), func(i int) bool { return points[i][timeColumn] > end })]
}

// estimateOnset returns the last time before verdictTime at which the depth was near its minimum, or verdictTime if no points lead up to it.
func estimateOnset(points [][4]float64, verdictTime time.Time) time.Time {
	segments := splitAtGaps(selectPoints(points, math.Inf(-1), toSeconds(verdictTime)))
	if len(segments) == 0 {
		return verdictTime
	}
	segment := segments[len(segments)-1]
	if toSeconds(verdictTime)-segment[len(segment)-1][timeColumn] > maxSampleGapSeconds {
		return verdictTime
	}
	minDepth := math.Inf(1)
	for _, point := range segment {
		minDepth = min(minDepth, point[depthColumn])
	}
	for _, point := range slices.Backward(segment) {
		// A constant backlog is always at its minimum, but began before the segment.
		isNearMinimum := point[depthColumn] <= minDepth+normalWaitSeconds*point[inRateColumn]
		if isNearMinimum && (point[outRateColumn] > 0 || point[depthColumn] == 0) {
			return toTime(point[timeColumn])
		}
	}
	return toTime(segment[0][timeColumn])
}

// measureCurve sets PeakDepth, PeakTime, MaxWaitSeconds and IsComplete.
func (e *Episode) measureCurve(points [][4]float64) {
	start, end := toSeconds(e.Start), math.Inf(1)
	if e.Recovered != nil {
		end = toSeconds(*e.Recovered)
	}
	for _, diagnosis := range e.diagnoses {
		if diagnosis.OldestSeconds != nil {
			e.raiseMaxWait(*diagnosis.OldestSeconds)
		}
		if diagnosis.Depth != nil {
			e.raisePeakDepth(*diagnosis.Depth, diagnosis.Time)
		}
	}
	for _, segment := range splitAtGaps(selectPoints(points, math.Inf(-1), end)) {
		if segment[0][timeColumn]-start <= maxSampleGapSeconds && end-segment[len(segment)-1][timeColumn] <= maxSampleGapSeconds {
			e.IsComplete = true
		}
		for i, waitSeconds := range estimateOldestAges(segment) {
			point := segment[i]
			if point[timeColumn] < start {
				continue
			}
			e.raiseMaxWait(waitSeconds)
			e.raisePeakDepth(int64(math.Round(point[depthColumn])), toTime(point[timeColumn]))
		}
	}
}

func (e *Episode) raisePeakDepth(depth int64, at time.Time) {
	if e.PeakDepth == nil || depth > *e.PeakDepth {
		e.PeakDepth, e.PeakTime = &depth, new(at.UTC().Truncate(time.Second))
	}
}

func (e *Episode) raiseMaxWait(seconds float64) {
	e.MaxWaitSeconds = new(max(getValueOrZero(e.MaxWaitSeconds), int64(math.Round(seconds))))
}

// estimateOldestAges returns, for each point of a segment without gaps, the age in seconds of the oldest message in FIFO order.
// No age exceeds the time since the segment's first point.
func estimateOldestAges(segment [][4]float64) []float64 {
	arrivalTotals, ages := make([]float64, len(segment)), make([]float64, len(segment))
	for i := 1; i < len(segment); i++ {
		point, previous := segment[i], segment[i-1]
		// With depth alone the arrival rate is 0, but growth of the depth is still arrivals.
		arrivals := max(point[inRateColumn]*(point[timeColumn]-previous[timeColumn]), point[depthColumn]-previous[depthColumn])
		arrivalTotals[i] = arrivalTotals[i-1] + arrivals
		if point[depthColumn] <= 0 {
			continue
		}
		departedCount := arrivalTotals[i] - point[depthColumn]
		index := sort.Search(i, func(j int) bool { return arrivalTotals[j] > departedCount })
		arrivalTime := segment[index][timeColumn]
		if index > 0 {
			fraction := (arrivalTotals[index] - departedCount) / (arrivalTotals[index] - arrivalTotals[index-1])
			arrivalTime -= fraction * (segment[index][timeColumn] - segment[index-1][timeColumn])
		}
		ages[i] = point[timeColumn] - arrivalTime
	}
	return ages
}
