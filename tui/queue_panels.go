package tui

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxListedQueues keeps a row of the route panel short.
	maxListedQueues = 5

	// routeLabelWidth is in terminal cells.
	routeLabelWidth = 22
)

func renderMetrics(verdict *diagnose.Verdict, width int) string {
	line := ""
	addMetric := func(label, value string) {
		line += " " + faintStyle.Render(label) + " " + boldStyle.Render(value) + " "
	}
	addMetric("ready", text.FormatOptional(verdict.Ready, text.FormatCount))
	addMetric("unacked", text.FormatOptional(verdict.Unacked, text.FormatCount))
	addMetric("in", text.FormatOptional(verdict.InRate, text.FormatRate))
	addMetric("out", text.FormatOptional(verdict.OutRate, text.FormatRate))
	addMetric("wait", formatWaitTime(verdict))
	addMetric("drain", diagnosis.FormatDrainTime(verdict))
	if verdict.FailureRatio != nil && *verdict.FailureRatio > 0 {
		addMetric("failing", fmt.Sprintf("%.0f%%", 100**verdict.FailureRatio))
	}
	if verdict.Delayed != nil && *verdict.Delayed > 0 {
		addMetric("delayed", text.FormatCount(*verdict.Delayed))
	}
	if width >= mediumScreenWidth {
		addMetric("consumers", text.FormatOptional(verdict.Consumers, text.FormatCount))
		addMetric("oldest", text.FormatOptional(verdict.OldestSeconds, text.FormatSeconds))
		addMetric("congestion", cmp.Or(string(verdict.Congestion), "-"))
	}
	return line
}

func renderEvidence(verdict *diagnose.Verdict, width int) []string {
	var lines []string
	for _, evidence := range verdict.Evidence {
		lines = append(lines, wrapText(faintStyle.Render(" • "), evidence, width)...)
	}
	return lines
}

func renderRoute(queue *diagnose.Queue, width int) []string {
	var lines []string
	addRow := func(label, value string) {
		lines = append(lines, wrapText(faintStyle.Render(fitWidth("  "+label, routeLabelWidth)), value, width)...)
	}
	addRow("Dead-letter target", formatDeadLetterTarget(queue))
	if len(queue.DeadLettersFrom) > 0 {
		addRow("Dead-letter sources", text.FormatList(queue.DeadLettersFrom, maxListedQueues))
	}
	addRow("Settings", formatQueueSettings(queue))
	return lines
}

func formatDeadLetterTarget(queue *diagnose.Queue) string {
	switch {
	case queue.DeadLetterExchange == nil:
		return "none: rejected and expired messages are dropped"
	case len(queue.DeadLettersTo) == 0:
		return fmt.Sprintf("exchange %q, which routes to no known queue", *queue.DeadLetterExchange)
	}
	return cmp.Or(*queue.DeadLetterExchange, "(default exchange)") + " → " + text.FormatList(queue.DeadLettersTo, maxListedQueues)
}

func formatQueueSettings(queue *diagnose.Queue) string {
	settings := []string{queue.Type}
	addLimit := func(name string, limit *int64) {
		if limit != nil {
			settings = append(settings, name+" "+text.FormatCount(*limit))
		}
	}
	addLimit("max-length", queue.MaxLength)
	addLimit("max-length-bytes", queue.MaxBytes)
	addLimit("delivery-limit", queue.DeliveryLimit)
	if queue.TTLSeconds != nil {
		settings = append(settings, "TTL "+text.FormatSeconds(*queue.TTLSeconds))
	}
	if queue.SingleActive {
		settings = append(settings, "single active consumer")
	}
	return strings.Join(settings, ", ")
}
