package e2e

import (
	"fmt"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/promtest"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
)

// The schedule of the backfilled history, in seconds from its start. It ends now, so the faults begin three hours ago.
const (
	historyFaultStart, historyFaultEnd = 3600, 4500
	historySeconds                     = historyFaultStart + 3*3600
	// A counter reset and a missed scrape come shortly before the faults.
	historyResetSecond, historyGapStart, historyGapEnd = 3000, 2400, 2700
)

// specialQueueName has the metacharacters of PromQL strings and regular expressions.
const specialQueueName = `hang"} or up{a=~".+\(|`

// historyFaults maps each backfilled queue to its fault. The queue "steady" has none.
var historyFaults = map[string]simulator.FaultKind{specialQueueName: simulator.Hang, "slowdown": simulator.Slowdown, "flood": simulator.Flood}

func simulateHistoryRuns() map[string]*simulator.Run {
	random := simulator.NewRandom(1, "history")
	workload := simulator.NewWorkload("jobs", simulator.ListGeneratedTraffic()[0], random, historySeconds, simulator.MaxHealthyWait)
	runs := map[string]*simulator.Run{"steady": workload.Baseline}
	for name, kind := range historyFaults {
		runs[name] = workload.InjectFault(kind, simulator.NewRandom(1, string(kind)), historyFaultStart, historyFaultEnd, historySeconds).Run
	}
	return runs
}

// exporterFixture converts the samples of one queue to the series of one scrape target.
type exporterFixture struct {
	start           time.Time
	intervalSeconds int
	samples         []diagnose.Sample
	// labels has the labels of the target and the queue.
	labels string
	// isPresent reports whether the target has a sample at a second.
	isPresent func(second int) bool
	series    *[]promtest.Series
}

type sampleField func(diagnose.Sample) int64

func getReady(s diagnose.Sample) int64     { return s.Ready }
func getUnacked(s diagnose.Sample) int64   { return s.Unacked }
func getPublished(s diagnose.Sample) int64 { return s.Published }
func getDelivered(s diagnose.Sample) int64 { return s.Delivered }
func getAcked(s diagnose.Sample) int64     { return s.Acked }
func getConsumers(diagnose.Sample) int64   { return 4 }

func (f exporterFixture) withLabels(labels string) exporterFixture {
	f.labels += "," + labels
	return f
}

// withRange limits the series to the seconds from first to last.
func (f exporterFixture) withRange(first, last int) exporterFixture {
	isPresent := f.isPresent
	f.isPresent = func(second int) bool { return second >= first && second <= last && isPresent(second) }
	return f
}

func (f exporterFixture) addSeries(name string, getValue func(index int) int64) {
	*f.series = append(*f.series, promtest.Series{
		Selector: name + "{" + f.labels + "}", Start: f.start, Interval: time.Duration(f.intervalSeconds) * time.Second, Count: len(f.samples),
		GetValue: func(index int) int64 {
			if !f.isPresent(index * f.intervalSeconds) {
				return -1
			}
			return getValue(index)
		},
	})
}

func (f exporterFixture) addGauge(name string, field sampleField) {
	f.addSeries(name, func(index int) int64 { return field(f.samples[index]) })
}

// addCounter adds a counter that restarts from 0 at historyResetSecond.
func (f exporterFixture) addCounter(name string, field sampleField) {
	resetIndex := historyResetSecond / f.intervalSeconds
	f.addSeries(name, func(index int) int64 {
		if index > resetIndex {
			return field(f.samples[index]) - field(f.samples[resetIndex])
		}
		return field(f.samples[index])
	})
}

// addChannelCounters splits a counter between two channels. One closes at historyResetSecond, and a new one replaces it.
func (f exporterFixture) addChannelCounters(name string, field sampleField) {
	getHalf := func(s diagnose.Sample) int64 { return field(s) / 2 }
	f.withLabels(`channel="<0.1.0>"`).addGauge(name, func(s diagnose.Sample) int64 { return field(s) - getHalf(s) })
	f.withLabels(`channel="<0.2.0>"`).withRange(0, historyResetSecond).addCounter(name, getHalf)
	f.withLabels(`channel="<0.3.0>"`).withRange(historyResetSecond+1, historySeconds).addCounter(name, getHalf)
}

func (f exporterFixture) addPluginGauges(prefix string) {
	f.addGauge(prefix+"queue_messages_ready", getReady)
	f.addGauge(prefix+"queue_messages_unacked", getUnacked)
	f.addGauge(prefix+"queue_consumers", getConsumers)
}

func (f exporterFixture) addPluginChannelCounters(prefix string) {
	f.addChannelCounters(prefix+"channel_messages_delivered_ack_total", getDelivered)
	f.addChannelCounters(prefix+"channel_messages_acked_total", getAcked)
	f.labels = strings.Replace(f.labels, "vhost=", "queue_vhost=", 1)
	f.addChannelCounters(prefix+"queue_messages_published_total", getPublished)
}

func (f exporterFixture) addOpenTelemetry(suffix string) {
	f.labels = strings.NewReplacer("vhost=", "rabbitmq_vhost_name=", ",queue=", ",rabbitmq_queue_name=").Replace(f.labels)
	f.withLabels(`state="ready"`).addGauge("rabbitmq_message_current", getReady)
	f.withLabels(`state="unacknowledged"`).addGauge("rabbitmq_message_current", getUnacked)
	f.addGauge("rabbitmq_consumer_count", getConsumers)
	f.addCounter("rabbitmq_message_published"+suffix, getPublished)
	f.addCounter("rabbitmq_message_delivered"+suffix, getDelivered)
	f.addCounter("rabbitmq_message_acknowledged"+suffix, getAcked)
}

// historyDialects has one cluster for each exporter, all with the same queue names. Each is scraped by the job of its name.
var historyDialects = []struct {
	job             string
	intervalSeconds int
	addQueue        func(f exporterFixture)
}{
	{"plugin-4", 15, func(f exporterFixture) {
		// The queue's leader is on one node, and its consumers are on both. Both families of counters are stored.
		leader, other := f.withLabels(`instance="node-1"`), f.withLabels(`instance="node-2"`)
		leader.addPluginGauges("rabbitmq_detailed_")
		leader.addPluginChannelCounters("rabbitmq_detailed_")
		leader.addCounter("rabbitmq_detailed_queue_exchange_messages_published_total", getPublished)
		for name, field := range map[string]sampleField{"delivered_ack": getDelivered, "acked": getAcked} {
			leader.addCounter("rabbitmq_detailed_queue_messages_"+name+"_total", func(s diagnose.Sample) int64 { return field(s) / 2 })
			other.addCounter("rabbitmq_detailed_queue_messages_"+name+"_total", func(s diagnose.Sample) int64 { return field(s) - field(s)/2 })
		}
	}},
	{"plugin-3", 30, func(f exporterFixture) {
		for _, replica := range []string{`prometheus_replica="a"`, `prometheus_replica="b"`} {
			f.withLabels(replica).addPluginGauges("rabbitmq_")
			f.withLabels(replica).addPluginChannelCounters("rabbitmq_")
		}
	}},
	{"kbudde", 60, func(f exporterFixture) {
		f.addGauge("rabbitmq_queue_messages_ready", getReady)
		f.addGauge("rabbitmq_queue_messages_unacknowledged", getUnacked)
		f.addGauge("rabbitmq_queue_consumers", getConsumers)
		f.addCounter("rabbitmq_queue_messages_published_total", getPublished)
		f.addCounter("rabbitmq_queue_messages_delivered_total", getDelivered)
		f.addCounter("rabbitmq_queue_messages_ack_total", getAcked)
	}},
	{"otel", 60, func(f exporterFixture) { f.addOpenTelemetry("_total") }},
	{"otel-bare", 10, func(f exporterFixture) { f.addOpenTelemetry("") }},
	{"serve", 15, func(f exporterFixture) {
		// Two replicas overlap, and the first stops during the faults.
		first := f.withLabels(`cluster="serve",instance="a"`).withRange(0, historyFaultStart+300)
		second := f.withLabels(`cluster="serve",instance="b"`).withRange(historyResetSecond, historySeconds)
		second.start = second.start.Add(-4 * time.Second)
		for _, replica := range []exporterFixture{first, second} {
			replica.addGauge("spillway_queue_ready", getReady)
			replica.addGauge("spillway_queue_unacked", getUnacked)
			replica.addGauge("spillway_queue_consumers", getConsumers)
			replica.addCounter("spillway_queue_published_total", getPublished)
			replica.addCounter("spillway_queue_delivered_total", getDelivered)
			replica.addCounter("spillway_queue_acked_total", getAcked)
		}
	}},
	{depthOnlyJob, 15, func(f exporterFixture) { f.addPluginGauges("rabbitmq_detailed_") }},
}

const depthOnlyJob = "depth-only"

func buildHistorySeries(start time.Time, runs map[string]*simulator.Run) (series []promtest.Series) {
	for _, dialect := range historyDialects {
		for name, run := range runs {
			dialect.addQueue(exporterFixture{
				start: start, intervalSeconds: dialect.intervalSeconds, samples: run.ListScrapes(dialect.intervalSeconds, historySeconds), series: &series,
				labels:    fmt.Sprintf(`job=%q,vhost="/",queue=%q`, dialect.job, name),
				isPresent: func(second int) bool { return second < historyGapStart || second > historyGapEnd },
			})
		}
	}
	return series
}
