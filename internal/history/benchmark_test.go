package history

import (
	"fmt"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/promtest"
)

// BenchmarkDayOfThousandQueues reads a day of 15 s scrapes from a Prometheus server with default limits. Of 1,000 queues,
// 50 hang for 20 minutes at different times, and 20 are dead-letter queues that are never empty. The backfill takes minutes.
func BenchmarkDayOfThousandQueues(b *testing.B) {
	const queueCount, hungQueueCount, deadLetterQueueCount = 1000, 50, 20
	const interval, scrapeCount, hangScrapeCount, messagesPerScrape = 15 * time.Second, 5760, 80, 300
	end := time.Now().Truncate(time.Second)
	start := end.Add(-scrapeCount * interval)
	var series []promtest.Series
	for queueIndex := range queueCount {
		name, hangStart := fmt.Sprint("queue-", queueIndex), 300+100*queueIndex
		countReady := func(index int) int64 {
			if queueIndex < hungQueueCount && index >= hangStart && index < hangStart+hangScrapeCount {
				return int64(index-hangStart) * messagesPerScrape
			}
			return int64((index*7 + queueIndex) % 5)
		}
		countPublished := func(index int) int64 { return int64(index+1) * messagesPerScrape }
		values := map[string]func(int) int64{
			"ready": countReady, "unacked": func(int) int64 { return 10 }, "consumers": func(int) int64 { return 2 }, "published_total": countPublished,
			"delivered_total": func(index int) int64 { return countPublished(index) - countReady(index) },
			"acked_total":     func(index int) int64 { return countPublished(index) - countReady(index) - 10 },
		}
		if queueIndex >= queueCount-deadLetterQueueCount {
			name += ".dlq"
			getZero := func(int) int64 { return 0 }
			values = map[string]func(int) int64{"ready": func(index int) int64 { return int64(100 + index/50) }, "unacked": getZero, "consumers": getZero,
				"published_total": getZero, "delivered_total": getZero, "acked_total": getZero}
		}
		for metric, getValue := range values {
			selector := fmt.Sprintf(`spillway_queue_%s{cluster="main",vhost="/",queue=%q}`, metric, name)
			series = append(series, promtest.Series{Selector: selector, Start: start, Interval: interval, Count: scrapeCount, GetValue: getValue})
		}
	}
	source, err := NewPrometheus(PrometheusConfig{URL: promtest.StartServer(b, promtest.Backfill(b, series))})
	brokertest.RequireNoError(b, err)
	for b.Loop() {
		query := Query{Start: start.Add(-Lookback), End: end, OnlyBacklogs: true}
		past, err := source.Fetch(b.Context(), query)
		brokertest.RequireNoError(b, err)
		incidents, err := past.FindIncidents(b.Context(), query.Scope, start, end, diagnose.Options{})
		brokertest.RequireNoError(b, err)
		if len(incidents) != hungQueueCount {
			b.Fatalf("found %d incidents, expected %d", len(incidents), hungQueueCount)
		}
	}
}
