package history

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// minBucketDuration is the resolution at which Prometheus summarizes each queue. It covers several scrapes at maxScrapeInterval.
	minBucketDuration = 5 * time.Minute
	// maxBucketCount is far below the limit of 11,000 points for a series, so that the results for many queues also fit the sample limit.
	maxBucketCount = 1000
	// recoveryMargin is fetched after a backlog, so that the classifier sees it end.
	recoveryMargin = 15 * time.Minute
	// minBacklogSeconds is half of the wait that the classifier takes for a backlog.
	minBacklogSeconds = 5
	// minBacklogDepth is the fewest messages that can be a backlog while others complete.
	minBacklogDepth = 3
	// minDepthOnlyBacklog is the depth above which a queue without counters may hold more than the messages in flight.
	minDepthOnlyBacklog = 50
)

// mayBeBacklog reports whether a depth is large enough to classify, at completionRate messages per second.
func mayBeBacklog(depth, completionRate float64) bool {
	return depth > 0 && completionRate == 0 || depth >= minBacklogDepth && depth > minBacklogSeconds*completionRate
}

// bucket summarizes one queue over one step.
type bucket struct {
	maxReady, maxUnacked, completionRate float64
	// isAlwaysReady is set if every sample has a ready message.
	isAlwaysReady         bool
	hasDepth, hasCounters bool
}

func (b bucket) mayBeBacklog() bool {
	if !b.hasCounters {
		return b.isAlwaysReady || b.maxReady+b.maxUnacked > minDepthOnlyBacklog
	}
	return mayBeBacklog(b.maxReady+b.maxUnacked, b.completionRate)
}

// summaryQuery is a range query, and the function that adds one of its values to a bucket.
type summaryQuery struct {
	expression string
	addValue   func(b *bucket, labels model.Metric, value float64)
}

func addReady(b *bucket, labels model.Metric, value float64) {
	if labels["state"] == "unacknowledged" {
		addUnacked(b, labels, value)
		return
	}
	b.maxReady, b.hasDepth = max(b.maxReady, value), true
}

func addMinReady(b *bucket, labels model.Metric, value float64) {
	b.isAlwaysReady = b.isAlwaysReady || value > 0 && labels["state"] != "unacknowledged"
}

func addUnacked(b *bucket, _ model.Metric, value float64) { b.maxUnacked = max(b.maxUnacked, value) }

// addCompletionRate keeps the maximum, because a sum would count replicas twice. An underestimate only selects more periods.
func addCompletionRate(b *bucket, _ model.Metric, value float64) {
	b.completionRate, b.hasCounters = max(b.completionRate, value), true
}

func listSummaryQueries(inv *inventory, step time.Duration) (queries []summaryQuery) {
	var names []string
	for key := range inv.depthSeries {
		names = append(names, key.Name)
	}
	for _, label := range inv.listQueueLabels() {
		matcher := label + `!=""`
		if len(names) <= maxBatchQueueHours {
			matcher = formatMatcher(label, names)
		}
		window := fmt.Sprintf("{%s}[%ds]", matcher, int64(step.Seconds()))
		for _, name := range listMetricNames(readyGauge) {
			queries = append(queries, summaryQuery{"max_over_time(" + name + window + ")", addReady})
			queries = append(queries, summaryQuery{"min_over_time(" + name + window + ") > 0", addMinReady})
		}
		for _, name := range listMetricNames(unackedGauge) {
			if name != otelDepthMetric {
				queries = append(queries, summaryQuery{"max_over_time(" + name + window + ")", addUnacked})
			}
		}
		for _, name := range listMetricNames(ackedCounter, autoAckedCounter) {
			rate := "rate(" + name + window + ")"
			// In kbudde's exporter this name counts deliveries that are not completions.
			if name == kbuddeDialect.names[deliveredCounter][0] {
				rate += " unless on (job, instance, queue) " + kbuddeUnackedMetric
			}
			queries = append(queries, summaryQuery{"sum without (channel) (" + rate + ")", addCompletionRate})
		}
	}
	return queries
}

func (p *Prometheus) fetchBuckets(ctx context.Context, inv *inventory, steps v1.Range) (map[diagnose.Key][]bucket, error) {
	queries := listSummaryQueries(inv, steps.Step)
	results := make([]model.Matrix, len(queries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentQueries)
	for i, query := range queries {
		group.Go(func() (err error) {
			results[i], err = p.client.fetchRange(ctx, query.expression, steps)
			return err
		})
	}
	err := group.Wait()
	if err != nil {
		return nil, err
	}
	bucketCount := int(steps.End.Sub(steps.Start)/steps.Step) + 1
	buckets := make(map[diagnose.Key][]bucket, len(inv.depthSeries))
	for key := range inv.depthSeries {
		buckets[key] = make([]bucket, bucketCount)
	}
	for i, matrix := range results {
		for _, series := range matrix {
			if !inv.includesSeries(series.Metric) {
				continue
			}
			queueBuckets := buckets[getQueueKey(series.Metric)]
			for _, point := range slices.DeleteFunc(series.Values, isInvalidPoint) {
				index := int(math.Round(float64(point.Timestamp.Time().Sub(steps.Start)) / float64(steps.Step)))
				queries[i].addValue(&queueBuckets[min(max(index, 0), bucketCount-1)], series.Metric, float64(point.Value))
			}
		}
	}
	return buckets, nil
}

// findBacklogPeriods returns a request for each group of queues and period in which the depth may be a backlog.
// It sets the Start, End and Gaps of result, and warns if no queue has counters.
func (p *Prometheus) findBacklogPeriods(ctx context.Context, inv *inventory, query Query, result *History) ([]batch, error) {
	duration := query.End.Sub(query.Start)
	step := max(minBucketDuration, (duration / maxBucketCount).Truncate(time.Minute))
	steps := v1.Range{Start: query.End.Add(-duration.Truncate(step)), End: query.End, Step: step}
	buckets, err := p.fetchBuckets(ctx, inv, steps)
	if err != nil {
		return nil, err
	}
	members := map[diagnose.Key][]diagnose.Key{}
	for _, key := range inv.listKeys() {
		members[getGroupKey(key)] = append(members[getGroupKey(key)], key)
	}
	var requests []batch
	for _, groupKey := range slices.SortedFunc(maps.Keys(members), compareKeys) {
		isSelected := func(index int) bool {
			return slices.ContainsFunc(members[groupKey], func(key diagnose.Key) bool { return buckets[key][index].mayBeBacklog() })
		}
		// Two periods of one group must not overlap, even after packBatches has extended them.
		for _, period := range findPeriods(steps, isSelected, Lookback+recoveryMargin+2*maxBatchOffset) {
			start, end := getLater(period.start.Add(-Lookback), query.Start), getEarlier(period.end.Add(recoveryMargin), query.End)
			requests = append(requests, batch{timeRange{start, end}, members[groupKey]})
		}
	}
	recordCoverage(result, buckets, steps)
	if len(requests) == 0 && !hasAnyBucket(buckets, func(b bucket) bool { return b.hasCounters }) {
		result.Warnings = append(result.Warnings, "Prometheus has the depth but no ack counters of "+text.FormatPlural(len(buckets), "queue")+
			". The depth shows no backlog; rejected messages and the cause of a backlog would not show. "+findScrapeAdvice(inv))
	}
	return requests, nil
}

// findScrapeAdvice returns the advice of the first dialect that has the ready gauge of a selected queue.
func findScrapeAdvice(inv *inventory) string {
	name := string(inv.depthSeries[inv.listKeys()[0]][0][model.MetricNameLabel])
	index := slices.IndexFunc(dialects, func(d *dialect) bool { return slices.Contains(d.names[readyGauge], name) })
	return dialects[max(index, 0)].scrapeAdvice
}

func hasAnyBucket(buckets map[diagnose.Key][]bucket, matches func(bucket) bool) bool {
	for _, queueBuckets := range buckets {
		if slices.ContainsFunc(queueBuckets, matches) {
			return true
		}
	}
	return false
}

// recordCoverage sets the Start, End and Gaps of result from the buckets in which any queue has a depth.
func recordCoverage(result *History, buckets map[diagnose.Key][]bucket, steps v1.Range) {
	hasDepth := func(index int) bool {
		for _, queueBuckets := range buckets {
			if queueBuckets[index].hasDepth {
				return true
			}
		}
		return false
	}
	for i, period := range findPeriods(steps, hasDepth, 0) {
		if i > 0 {
			result.Gaps = append(result.Gaps, Gap{result.End, period.start})
		}
		result.includeTime(period.start)
		result.includeTime(period.end)
	}
}

// findPeriods returns the ranges of the selected buckets. It joins those that are at most maxDistance apart.
func findPeriods(steps v1.Range, isSelected func(index int) bool, maxDistance time.Duration) (periods []timeRange) {
	for index := range int(steps.End.Sub(steps.Start)/steps.Step) + 1 {
		end := steps.Start.Add(time.Duration(index) * steps.Step)
		start := end.Add(-steps.Step)
		switch {
		case !isSelected(index):
		case len(periods) > 0 && start.Sub(periods[len(periods)-1].end) <= maxDistance:
			periods[len(periods)-1].end = end
		default:
			periods = append(periods, timeRange{start, end})
		}
	}
	return periods
}
