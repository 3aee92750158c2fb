package diagnosis

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/exporter"
	"github.com/spillway-mq/spillway/internal/observe"
)

const (
	metricsContentType = "text/plain; version=0.0.4; charset=utf-8"
	jsonContentType    = "application/json"
)

// queueCounters lists the counter metrics in output order.
var queueCounters = []struct {
	name, help string
	readValue  func(observe.Counters) int64
}{
	{"published", "Messages published to the queue.", func(c observe.Counters) int64 { return c.Published }},
	{"delivered", "Deliveries that require an ack.", func(c observe.Counters) int64 { return c.Delivered }},
	{"acked", "Acked messages.", func(c observe.Counters) int64 { return c.Acked }},
	{"auto_acked", "Deliveries in auto-ack mode.", func(c observe.Counters) int64 { return c.AutoAcked }},
	{"redelivered", "Deliveries with the redelivered flag.", func(c observe.Counters) int64 { return c.Redelivered }},
}

// renderDocuments renders the responses of /metrics and /api/v1/queues.
func (r *serveRun) renderDocuments(result pollResult) (exporter.Documents, error) {
	metrics, err := exporter.RenderDocument(http.StatusOK, metricsContentType, func(w io.Writer) error { return r.writeMetrics(w, result) })
	if err != nil {
		return exporter.Documents{}, fmt.Errorf("cannot render /metrics: %w", err)
	}
	status := http.StatusOK
	var body any = result.diagnosis
	if result.diagnosis == nil {
		status, body = http.StatusServiceUnavailable, map[string]string{"error": result.err.Error()}
	}
	queues, err := exporter.RenderDocument(status, jsonContentType, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(body)
	})
	if err != nil {
		return exporter.Documents{}, fmt.Errorf("cannot render /api/v1/queues: %w", err)
	}
	return exporter.Documents{Metrics: metrics, Queues: queues}, nil
}

func (r *serveRun) writeMetrics(w io.Writer, result pollResult) error {
	clusterLabel := fmt.Sprintf(`cluster="%s"`, escapeLabel(r.selectClusterLabel()))
	writer := &metricWriter{output: bufio.NewWriter(w), commonLabels: clusterLabel + ","}
	r.writeStatusGauges(writer, result)
	switch {
	case result.err == nil:
		writer.verdicts = result.diagnosis.allVerdicts
		writer.writeVerdictGauges()
		writer.writeQueueCounters(r.monitor.Observer.Counters())
		writer.writeFindingGauge(result.diagnosis.Findings)
	case result.diagnosis != nil:
		writer.verdicts = removeMeasurements(result.diagnosis.allVerdicts)
		writer.writeVerdictGauges()
	}
	return writer.output.Flush()
}

// writeStatusGauges writes the metrics of the process. They have no cluster label, which may be unknown while the broker is down.
func (r *serveRun) writeStatusGauges(writer *metricWriter, result pollResult) {
	writer.writeHeader("spillway_up", "gauge", "1 if the last poll of the broker succeeded.")
	fmt.Fprintf(writer.output, "spillway_up %d\n", convertToBit(result.err == nil))
	if !r.lastSuccessAt.IsZero() {
		writer.writeHeader("spillway_last_success_timestamp_seconds", "gauge", "Unix time at which the last successful poll finished.")
		fmt.Fprintf(writer.output, "spillway_last_success_timestamp_seconds %.3f\n", float64(r.lastSuccessAt.UnixMilli())/1000)
		writer.writeHeader("spillway_poll_duration_seconds", "gauge", "Duration of the last poll.")
		fmt.Fprintf(writer.output, "spillway_poll_duration_seconds %.3f\n", result.finishedAt.Sub(result.startedAt).Seconds())
	}
	if len(r.alerts.senders) > 0 {
		writer.writeHeader("spillway_alertmanager_up", "gauge", "1 if the last delivery to the Alertmanager succeeded.")
	}
	for _, sender := range r.alerts.senders {
		fmt.Fprintf(writer.output, "spillway_alertmanager_up{alertmanager=\"%s\"} %d\n", escapeLabel(sender.Address()), convertToBit(sender.IsUp()))
	}
}

func convertToBit(isTrue bool) int {
	if isTrue {
		return 1
	}
	return 0
}

func (m *metricWriter) writeQueueCounters(countersByQueue map[diagnose.Key]observe.Counters) {
	for _, counter := range queueCounters {
		name := "spillway_queue_" + counter.name + "_total"
		m.writeHeader(name, "counter", counter.help)
		for i, verdict := range m.verdicts {
			counters, isKnown := countersByQueue[verdict.Key()]
			if isKnown {
				fmt.Fprintf(m.output, "%s{%s} %d\n", name, m.formatQueueLabels(i), counter.readValue(counters))
			}
		}
	}
}

// removeMeasurements returns copies of stale verdicts without depths and rates. Stored as history, a repeated depth would look like a hang.
func removeMeasurements(verdicts []*diagnose.Verdict) []*diagnose.Verdict {
	copies := make([]*diagnose.Verdict, len(verdicts))
	for i, v := range verdicts {
		copies[i] = &diagnose.Verdict{Name: v.Name, Vhost: v.Vhost, State: v.State, Cause: v.Cause, Congestion: v.Congestion, IsIgnored: v.IsIgnored}
	}
	return copies
}
