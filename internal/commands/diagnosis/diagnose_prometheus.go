package diagnosis

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// congestionValues holds the value of spillway_queue_congestion for each level.
var congestionValues = map[diagnose.Congestion]*float64{diagnose.OK: new(0.0), diagnose.Warn: new(1.0), diagnose.Reject: new(2.0)}

// queueGauges lists the numeric metrics in output order. readValue returns nil for an unknown value.
var queueGauges = []struct {
	name, help string
	readValue  func(*diagnose.Verdict) *float64
}{
	{"congestion", "0 ok, 1 warn, 2 reject.", func(v *diagnose.Verdict) *float64 { return congestionValues[v.Congestion] }},
	{"ready", "Ready messages.", func(v *diagnose.Verdict) *float64 { return convertToFloat(v.Ready) }},
	{"unacked", "Unacked messages.", func(v *diagnose.Verdict) *float64 { return convertToFloat(v.Unacked) }},
	{"delayed", "Messages that wait for a scheduled time.", func(v *diagnose.Verdict) *float64 { return convertToFloat(v.Delayed) }},
	{"consumers", "Consumer count.", func(v *diagnose.Verdict) *float64 { return convertToFloat(v.Consumers) }},
	{"in_rate", "Arrivals per second.", func(v *diagnose.Verdict) *float64 { return v.InRate }},
	{"out_rate", "Completions per second.", func(v *diagnose.Verdict) *float64 { return v.OutRate }},
	{"failure_ratio", "Share of incoming messages that end in a dead-letter queue.", func(v *diagnose.Verdict) *float64 { return v.FailureRatio }},
	{"wait_seconds", "Depth divided by the completion rate.", func(v *diagnose.Verdict) *float64 { return v.WaitSeconds }},
	{"drain_seconds", "Time until the backlog is drained.", func(v *diagnose.Verdict) *float64 { return v.DrainSeconds }},
	{"oldest_seconds", "Age of the oldest message.", func(v *diagnose.Verdict) *float64 { return v.OldestSeconds }},
	{"harm_seconds", "Time until a length limit, a TTL or an alarm is reached.", func(v *diagnose.Verdict) *float64 { return v.HarmSeconds }},
	{"ignored", "1 if the queue's configured role is ignore.", readIgnoredValue},
}

func readIgnoredValue(verdict *diagnose.Verdict) *float64 {
	if !verdict.IsIgnored {
		return nil
	}
	return new(1.0)
}

func convertToFloat(count *int64) *float64 {
	if count == nil {
		return nil
	}
	return new(float64(*count))
}

// Render writes every queue in scope, including healthy ones, in the Prometheus text format. An unknown value has no sample.
func (d *Diagnosis) Render(w io.Writer, _ string) error {
	writer := &metricWriter{output: bufio.NewWriter(w), verdicts: d.allVerdicts}
	writer.writeVerdictGauges()
	writer.writeFindingGauge(d.Findings)
	return writer.output.Flush()
}

// metricWriter writes metric families in the Prometheus text format. output.Flush returns the first write error.
type metricWriter struct {
	output   *bufio.Writer
	verdicts []*diagnose.Verdict
	// commonLabels precedes the other labels of each queue and finding. It is empty or ends with a comma.
	commonLabels string
	// queueLabels caches the labels of each element of verdicts.
	queueLabels []string
}

func (m *metricWriter) writeVerdictGauges() {
	m.writeHeader("spillway_queue_state", "gauge", "1 for the queue's current state and cause.")
	for i, verdict := range m.verdicts {
		fmt.Fprintf(m.output, "spillway_queue_state{%s,state=\"%s\",cause=\"%s\"} 1\n", m.formatQueueLabels(i), verdict.State, verdict.Cause)
	}
	for _, gauge := range queueGauges {
		name := "spillway_queue_" + gauge.name
		m.writeHeader(name, "gauge", gauge.help)
		for i, verdict := range m.verdicts {
			value := gauge.readValue(verdict)
			if value != nil {
				fmt.Fprintf(m.output, "%s{%s} %g\n", name, m.formatQueueLabels(i), *value)
			}
		}
	}
}

// writeFindingGauge writes one sample for each finding code that is present.
func (m *metricWriter) writeFindingGauge(findings []diagnose.Finding) {
	m.writeHeader("spillway_finding", "gauge", "1 for a problem that belongs to no single queue.")
	for _, code := range diagnose.FindingCodes {
		if slices.ContainsFunc(findings, func(finding diagnose.Finding) bool { return finding.Code == code }) {
			fmt.Fprintf(m.output, "spillway_finding{%scode=\"%s\"} 1\n", m.commonLabels, code)
		}
	}
}

func (m *metricWriter) writeHeader(name, metricType, help string) {
	fmt.Fprintf(m.output, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, metricType)
}

// formatQueueLabels returns the labels of verdicts[index], without braces.
func (m *metricWriter) formatQueueLabels(index int) string {
	if m.queueLabels == nil {
		m.queueLabels = make([]string, len(m.verdicts))
	}
	if m.queueLabels[index] == "" {
		verdict := m.verdicts[index]
		m.queueLabels[index] = fmt.Sprintf(`%svhost="%s",queue="%s"`, m.commonLabels, escapeLabel(verdict.Vhost), escapeLabel(verdict.Name))
	}
	return m.queueLabels[index]
}

func escapeLabel(value string) string { return labelEscaper.Replace(text.EscapeControlChars(value)) }
