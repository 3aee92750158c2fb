package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxConcurrentQueries is a fifth of the default --query.max-concurrency.
	maxConcurrentQueries = 4
	// maxBatchQueueHours bounds one request, as queues times hours. At a 15 s interval that is about 400,000 samples.
	maxBatchQueueHours = 200
	// maxBatchOffset is the largest difference between the ranges of two queues that share a request.
	maxBatchOffset = 30 * time.Minute
)

// Prometheus reads a Prometheus-compatible query API.
type Prometheus struct {
	client  *client
	cluster string
}

// NewPrometheus validates config. It does no I/O.
func NewPrometheus(config PrometheusConfig) (*Prometheus, error) {
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	return &Prometheus{client: c, cluster: config.Cluster}, nil
}

// batch is a set of queues whose samples are fetched for one range.
type batch struct {
	timeRange
	keys []diagnose.Key
}

type timeRange struct{ start, end time.Time }

// Fetch implements Source. With Query.OnlyBacklogs, a queue has one Series for each period, and Queues may be empty.
func (p *Prometheus) Fetch(ctx context.Context, query Query) (*History, error) {
	inv, err := p.fetchInventory(ctx, query)
	if err != nil {
		return nil, err
	}
	result := &History{Cluster: inv.formatClusterName()}
	requests := []batch{{timeRange{query.Start, query.End}, inv.listKeys()}}
	depthOnlyQueues := map[*dialect][]string{}
	if query.OnlyBacklogs {
		requests, err = p.findBacklogPeriods(ctx, inv, query, result)
		if err != nil {
			return nil, err
		}
	}
	converted, err := p.fetchBatches(ctx, inv, packBatches(requests))
	if err != nil {
		return nil, err
	}
	for _, series := range converted {
		result.includeSamples(series.Samples)
		result.Queues = append(result.Queues, series.Series)
		if series.lacksCounters() && query.Scope.Match(series.Name) {
			depthOnlyQueues[series.dialect] = append(depthOnlyQueues[series.dialect], series.Name)
		}
	}
	if result.Start.IsZero() {
		return nil, fmt.Errorf("the Prometheus server at %s has %w of these queues from %s to %s; choose a time within its retention",
			p.client.address, ErrNoData, FormatTime(query.Start), FormatTime(query.End))
	}
	result.Warnings = slices.Concat(result.Warnings, p.client.warnings, describeMissingCounters(depthOnlyQueues), describeLongInterval(converted))
	return result, nil
}

func describeMissingCounters(namesByDialect map[*dialect][]string) (warnings []string) {
	for _, d := range dialects {
		names := slices.Compact(slices.Sorted(slices.Values(namesByDialect[d])))
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf("Prometheus has the depth but no ack or delivery counters of %s. Depth shows missing consumers, "+
				"a backlog that does not move and one that drains; the cause of a growing backlog is unknown. %s",
				text.FormatList(names, maxListedNames), d.scrapeAdvice))
		}
	}
	return warnings
}

func describeLongInterval(converted []convertedSeries) []string {
	for _, series := range converted {
		if series.interval > maxScrapeInterval+time.Second {
			return []string{fmt.Sprintf("The samples of %s are %s apart, so verdicts are unreliable; set scrape_interval to 60s or less.",
				series.Name, text.FormatDuration(series.interval))}
		}
	}
	return nil
}

// packBatches merges requests with similar ranges, and splits those above maxBatchQueueHours.
func packBatches(requests []batch) (batches []batch) {
	slices.SortStableFunc(requests, func(a, b batch) int { return a.start.Compare(b.start) })
	var merged []batch
	for _, request := range requests {
		index := slices.IndexFunc(merged, func(b batch) bool {
			return request.start.Sub(b.start) <= maxBatchOffset && !request.end.After(b.end) && b.end.Sub(request.end) <= maxBatchOffset
		})
		if index < 0 {
			merged = append(merged, request)
			continue
		}
		merged[index].keys = slices.Concat(merged[index].keys, request.keys)
	}
	for _, b := range merged {
		queueCount := max(1, int(maxBatchQueueHours/max(1, b.end.Sub(b.start).Hours())))
		for keys := range slices.Chunk(b.keys, queueCount) {
			batches = append(batches, batch{b.timeRange, keys})
		}
	}
	return batches
}

func (p *Prometheus) fetchBatches(ctx context.Context, inv *inventory, batches []batch) ([]convertedSeries, error) {
	results := make([][]convertedSeries, len(batches))
	labels := inv.listQueueLabels()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentQueries)
	for i, b := range batches {
		group.Go(func() (err error) {
			results[i], err = p.fetchBatch(ctx, inv, labels, b)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(results...), err
}

// fetchBatch halves a batch that exceeds the server's sample limit, down to one queue.
func (p *Prometheus) fetchBatch(ctx context.Context, inv *inventory, labels []string, b batch) ([]convertedSeries, error) {
	seriesByQueue, err := p.fetchQueueSeries(ctx, inv, labels, b)
	if errors.Is(err, ErrSampleLimit) && len(b.keys) > 1 {
		slog.Debug("retry", "operation", "fetch history in halves", "queue_count", len(b.keys), "error", err)
		first, err := p.fetchBatch(ctx, inv, labels, batch{b.timeRange, b.keys[:len(b.keys)/2]})
		if err != nil {
			return nil, err
		}
		second, err := p.fetchBatch(ctx, inv, labels, batch{b.timeRange, b.keys[len(b.keys)/2:]})
		return append(first, second...), err
	}
	if err != nil {
		return nil, err
	}
	var converted []convertedSeries
	for _, key := range slices.SortedFunc(maps.Keys(seriesByQueue), compareKeys) {
		series, err := convertQueue(key, seriesByQueue[key], inv.identities)
		if err != nil {
			return nil, err
		}
		if len(series.Samples) > 0 {
			converted = append(converted, series)
		}
	}
	return converted, nil
}

func (p *Prometheus) fetchQueueSeries(ctx context.Context, inv *inventory, labels []string, b batch) (map[diagnose.Key]model.Matrix, error) {
	names := make([]string, len(b.keys))
	isRequested := make(map[diagnose.Key]bool, len(b.keys))
	for i, key := range b.keys {
		names[i], isRequested[key] = key.Name, true
	}
	seriesByQueue := map[diagnose.Key]model.Matrix{}
	for _, label := range labels {
		selector := "{" + formatMatcher(model.MetricNameLabel, listAllMetricNames()) + "," + formatMatcher(label, names) + "}"
		matrix, err := p.client.fetchRawSamples(ctx, selector, b.start, b.end)
		if err != nil {
			return nil, err
		}
		for _, series := range matrix {
			key := getQueueKey(series.Metric)
			series.Values = slices.DeleteFunc(series.Values, isInvalidPoint)
			if isRequested[key] && len(series.Values) > 0 && inv.includesSeries(series.Metric) {
				seriesByQueue[key] = append(seriesByQueue[key], series)
			}
		}
	}
	return seriesByQueue, nil
}
