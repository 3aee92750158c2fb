package history

import (
	"slices"

	"github.com/prometheus/common/model"
)

// quantity is one value of a queue that an exporter can report.
type quantity int

// The gauges come first, then the counters.
const (
	readyGauge quantity = iota
	unackedGauge
	consumerGauge
	publishedCounter
	deliveredCounter
	ackedCounter
	autoAckedCounter
	redeliveredCounter
	polledCounter
	autoAckPolledCounter
	quantityCount
)

// dialect is the metric names of one exporter.
type dialect struct {
	// names lists the alternative metrics of each quantity, in order of preference. They count the same events, so they are never added.
	names [quantityCount][]string
	// isPerNode is set if each node or channel reports only its own share of a counter. Otherwise each series has the cluster's total.
	isPerNode bool
	// scrapeAdvice says how to store the counters.
	scrapeAdvice string
}

const (
	kbuddeUnackedMetric = "rabbitmq_queue_messages_unacknowledged"
	otelDepthMetric     = "rabbitmq_message_current"
	// identityMetric maps a target of the plugin to its cluster and node.
	identityMetric = "rabbitmq_identity_info"
)

// listPluginNames returns each name with the prefix of /metrics/per-object, and with that of /metrics/detailed.
func listPluginNames(suffixes ...string) (names []string) {
	for _, suffix := range suffixes {
		names = append(names, "rabbitmq_"+suffix, "rabbitmq_detailed_"+suffix)
	}
	return names
}

var pluginDialect = &dialect{
	names: [quantityCount][]string{
		readyGauge:           listPluginNames("queue_messages_ready"),
		unackedGauge:         listPluginNames("queue_messages_unacked"),
		consumerGauge:        listPluginNames("queue_consumers"),
		publishedCounter:     listPluginNames("queue_exchange_messages_published_total", "queue_messages_published_total"),
		deliveredCounter:     listPluginNames("queue_messages_delivered_ack_total", "channel_messages_delivered_ack_total"),
		ackedCounter:         listPluginNames("queue_messages_acked_total", "channel_messages_acked_total"),
		autoAckedCounter:     listPluginNames("queue_messages_delivered_total", "channel_messages_delivered_total"),
		redeliveredCounter:   listPluginNames("queue_messages_redelivered_total", "channel_messages_redelivered_total"),
		polledCounter:        listPluginNames("queue_get_ack_total", "channel_get_ack_total"),
		autoAckPolledCounter: listPluginNames("queue_get_total", "channel_get_total"),
	},
	isPerNode: true,
	scrapeAdvice: "On every node, scrape /metrics/detailed?family=queue_coarse_metrics&family=queue_consumer_count" +
		"&family=queue_delivery_metrics&family=queue_exchange_metrics; before RabbitMQ 4.0, the last two families are " +
		"channel_queue_metrics and channel_queue_exchange_metrics. Or scrape `spillway serve`.",
}

var kbuddeDialect = &dialect{
	names: [quantityCount][]string{
		readyGauge:           {"rabbitmq_queue_messages_ready"},
		unackedGauge:         {kbuddeUnackedMetric},
		consumerGauge:        {"rabbitmq_queue_consumers"},
		publishedCounter:     {"rabbitmq_queue_messages_published_total"},
		deliveredCounter:     {"rabbitmq_queue_messages_delivered_total"},
		ackedCounter:         {"rabbitmq_queue_messages_ack_total"},
		autoAckedCounter:     {"rabbitmq_queue_messages_delivered_noack_total"},
		redeliveredCounter:   {"rabbitmq_queue_messages_redelivered_total"},
		polledCounter:        {"rabbitmq_queue_messages_get_total"},
		autoAckPolledCounter: {"rabbitmq_queue_messages_get_noack_total"},
	},
	scrapeAdvice: "Store the exporter's rabbitmq_queue_messages_*_total counters, or scrape `spillway serve`.",
}

var otelDialect = &dialect{
	names: [quantityCount][]string{
		readyGauge:       {otelDepthMetric},
		unackedGauge:     {otelDepthMetric},
		consumerGauge:    {"rabbitmq_consumer_count"},
		publishedCounter: {"rabbitmq_message_published_total", "rabbitmq_message_published"},
		deliveredCounter: {"rabbitmq_message_delivered_total", "rabbitmq_message_delivered"},
		ackedCounter:     {"rabbitmq_message_acknowledged_total", "rabbitmq_message_acknowledged"},
	},
	scrapeAdvice: "Store the receiver's rabbitmq.message.published, .delivered and .acknowledged metrics, or scrape `spillway serve`.",
}

var spillwayDialect = &dialect{
	names: [quantityCount][]string{
		readyGauge:         {"spillway_queue_ready"},
		unackedGauge:       {"spillway_queue_unacked"},
		consumerGauge:      {"spillway_queue_consumers"},
		publishedCounter:   {"spillway_queue_published_total"},
		deliveredCounter:   {"spillway_queue_delivered_total"},
		ackedCounter:       {"spillway_queue_acked_total"},
		autoAckedCounter:   {"spillway_queue_auto_acked_total"},
		redeliveredCounter: {"spillway_queue_redelivered_total"},
	},
	scrapeAdvice: "Store the spillway_queue_*_total counters of `spillway serve`; the broker needs collect_statistics = fine to provide them.",
}

// dialects is in order of preference. The plugin is first because the others read the management API, whose statistics lag.
var dialects = []*dialect{pluginDialect, spillwayDialect, kbuddeDialect, otelDialect}

// listMetricNames returns the distinct names of the quantities in all dialects.
func listMetricNames(quantities ...quantity) (names []string) {
	for _, d := range dialects {
		for _, q := range quantities {
			names = append(names, d.names[q]...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func listAllMetricNames() []string {
	var quantities []quantity
	for q := range quantityCount {
		quantities = append(quantities, q)
	}
	return listMetricNames(quantities...)
}

// selectSeries returns the series of one queue that have the metric name and report q in this dialect.
// The plugin and kbudde's exporter share names with different meanings, so kbuddeTargets tells their series apart.
func (d *dialect) selectSeries(all model.Matrix, q quantity, name string, kbuddeTargets map[target]bool) (selected model.Matrix) {
	for _, series := range all {
		switch {
		case string(series.Metric[model.MetricNameLabel]) != name:
		case name == otelDepthMetric && (series.Metric["state"] == "ready") != (q == readyGauge):
		case (d == kbuddeDialect) != kbuddeTargets[getTarget(series.Metric)]:
		default:
			selected = append(selected, series)
		}
	}
	return selected
}
