package history

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/prometheus/common/model"

	"github.com/spillway-mq/spillway/diagnose"
)

const (
	// counterWeight is how much more a second with counters is worth than one with the depth alone, when a dialect is chosen.
	counterWeight = 4
	// minScoreRatio is the factor by which a dialect must cover more than a preferred one to replace it.
	minScoreRatio = 1.1
)

// convertedSeries is a queue as one dialect reports it.
type convertedSeries struct {
	Series
	dialect  *dialect
	interval time.Duration
}

// lacksCounters reports whether the queue had messages and possibly consumers, but never any counter of their work.
func (s *convertedSeries) lacksCounters() bool {
	return !slices.ContainsFunc(s.Details, func(d SampleDetails) bool { return d.HasCounters }) &&
		slices.ContainsFunc(s.Details, func(d SampleDetails) bool { return d.ConsumerCount != 0 }) &&
		slices.ContainsFunc(s.Samples, func(sample diagnose.Sample) bool { return sample.Ready+sample.Unacked > 0 })
}

func (s *convertedSeries) computeScore() (score float64) {
	for _, details := range s.Details {
		score++
		if details.HasCounters {
			score += counterWeight - 1
		}
	}
	return score * max(s.interval, time.Second).Seconds()
}

// convertQueue converts the series of one queue, in the dialect that covers most of the range. The result may have no samples.
func convertQueue(key diagnose.Key, matrix model.Matrix, ids identities) (convertedSeries, error) {
	kbuddeTargets := map[target]bool{}
	for _, series := range matrix {
		name := string(series.Metric[model.MetricNameLabel])
		if name == kbuddeUnackedMetric || name == kbuddeDialect.names[ackedCounter][0] {
			kbuddeTargets[getTarget(series.Metric)] = true
		}
	}
	var best convertedSeries
	for _, d := range dialects {
		c := converter{key: key, dialect: d, matrix: matrix, identities: ids, kbuddeTargets: kbuddeTargets, nodeAliases: map[string]string{}}
		err := c.detectReplicas()
		if err != nil {
			return best, err
		}
		candidate := c.buildSeries()
		if candidate.computeScore() > minScoreRatio*best.computeScore() {
			best = candidate
		}
	}
	return best, nil
}

// converter reads the series of one queue in one dialect.
type converter struct {
	key           diagnose.Key
	dialect       *dialect
	matrix        model.Matrix
	identities    identities
	kbuddeTargets map[target]bool
	// nodeAliases maps the name of a node to another name under which the same node is scraped.
	nodeAliases map[string]string
}

func (c *converter) selectSeries(q quantity) (selected model.Matrix) {
	for _, name := range c.dialect.names[q] {
		selected = append(selected, c.dialect.selectSeries(c.matrix, q, name, c.kbuddeTargets)...)
	}
	return selected
}

// detectReplicas fills nodeAliases. Only one node reports the depth of a queue at a time, so two targets that both do
// are replicas if their values agree, and different clusters otherwise.
func (c *converter) detectReplicas() error {
	depths := c.selectSeries(readyGauge)
	for i, a := range depths {
		for _, b := range depths[:i] {
			isConcurrent, isConflicting := compareGauges(a.Values, b.Values)
			if isConflicting {
				return &AmbiguousClusterError{c.key, listDifferingLabels(b.Metric, a.Metric)}
			}
			if isConcurrent && c.identities.lookup(a.Metric) == nil {
				c.nodeAliases[c.identities.getNodeName(a.Metric)] = c.resolveNodeName(b.Metric)
			}
		}
	}
	return nil
}

func (c *converter) resolveNodeName(labels model.Metric) string {
	name := c.identities.getNodeName(labels)
	return cmp.Or(c.nodeAliases[name], name)
}

// getShareKey identifies the part of a queue's traffic that a series counts.
func (c *converter) getShareKey(labels model.Metric) string {
	if !c.dialect.isPerNode {
		return ""
	}
	return fmt.Sprintf("%q %q %q", c.resolveNodeName(labels), labels["channel"], labels["exchange"])
}

// computeIncreases takes each interval from the first of the alternative metrics of q that covers it best.
func (c *converter) computeIncreases(q quantity, timeline []model.SamplePair) []increase {
	merged := make([]increase, len(timeline))
	for _, name := range c.dialect.names[q] {
		matrix := c.dialect.selectSeries(c.matrix, q, name, c.kbuddeTargets)
		if len(matrix) == 0 {
			continue
		}
		for i, value := range sumIncreases(timeline, matrix, c.dialect.isPerNode, c.getShareKey) {
			if value.coverage > merged[i].coverage {
				merged[i] = value
			}
		}
	}
	return merged
}

// buildSeries returns one sample for each point of the ready gauge.
func (c *converter) buildSeries() convertedSeries {
	timeline := mergeGauges(c.selectSeries(readyGauge))
	unacked, consumers := mergeGauges(c.selectSeries(unackedGauge)), mergeGauges(c.selectSeries(consumerGauge))
	var increases [quantityCount][]increase
	for q := publishedCounter; q < quantityCount; q++ {
		increases[q] = c.computeIncreases(q, timeline)
	}
	hasDeliveryCounter := len(c.selectSeries(deliveredCounter)) > 0
	result := convertedSeries{dialect: c.dialect, interval: measureInterval(timeline)}
	result.Name, result.Vhost = c.key.Name, c.key.Vhost
	result.Samples, result.Details = make([]diagnose.Sample, len(timeline)), make([]SampleDetails, len(timeline))
	var totals [quantityCount]float64
	roundTotal := func(q quantity) int64 { return int64(math.Round(totals[q])) }
	for i, point := range timeline {
		details := SampleDetails{ConsumerCount: -1}
		consumerCount, isKnown := findNearestValue(consumers, point.Timestamp, maxScrapeInterval)
		if isKnown {
			details.ConsumerCount = int64(consumerCount)
		}
		for q := publishedCounter; q < quantityCount; q++ {
			totals[q] += increases[q][i].count
			// The counters of consumers end with their channels, so without consumers the publish counter is complete data.
			isSufficient := q != publishedCounter || details.ConsumerCount == 0
			details.HasCounters = details.HasCounters || isSufficient && increases[q][i].coverage >= partlyCovered
		}
		unackedCount, _ := findNearestValue(unacked, point.Timestamp, maxScrapeInterval)
		sample := diagnose.Sample{
			At: int64(point.Timestamp), Ready: int64(point.Value), Unacked: int64(unackedCount),
			Published: roundTotal(publishedCounter), Acked: roundTotal(ackedCounter), Redelivered: roundTotal(redeliveredCounter),
			Delivered: roundTotal(deliveredCounter) + roundTotal(polledCounter),
			AutoAcked: roundTotal(autoAckedCounter) + roundTotal(autoAckPolledCounter),
			Polled:    roundTotal(polledCounter) + roundTotal(autoAckPolledCounter),
		}
		if !hasDeliveryCounter {
			sample.Delivered = max(sample.Delivered, sample.Acked+sample.Redelivered)
		}
		result.Samples[i], result.Details[i] = sample, details
	}
	return result
}
