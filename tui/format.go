package tui

import (
	"fmt"
	"math"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// formatCompactNumber formats n in at most six cells.
func formatCompactNumber(n float64) string {
	switch {
	case n >= 1e9:
		return fmt.Sprintf("%.1fG", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%.1fM", n/1e6)
	case n >= 1e5:
		return fmt.Sprintf("%.0fk", math.Floor(n/1e3))
	}
	return text.FormatCount(n)
}

func formatCompactCount(count int64) string { return formatCompactNumber(float64(count)) }

func formatCompactRate(rate float64) string {
	if rate >= 1e4 {
		return fmt.Sprintf("%.0fk/s", rate/1e3)
	}
	return text.FormatRate(rate)
}

// formatWaitTime returns the expected wait of a new message. For a stalled queue, it returns the oldest message's age as a lower bound.
func formatWaitTime(verdict *diagnose.Verdict) string {
	if verdict.State == diagnose.Stalled && verdict.OldestSeconds != nil {
		return ">" + text.FormatSeconds(*verdict.OldestSeconds)
	}
	return text.FormatOptional(verdict.WaitSeconds, text.FormatSeconds)
}

// formatAdviceCommand returns the command line of advice, without the flags that select the broker.
func formatAdviceCommand(advice diagnose.Advice) string {
	return diagnose.FormatCommandLine(advice.Argv, nil)
}

func formatCause(cause diagnose.Cause) string { return strings.ReplaceAll(string(cause), "-", " ") }
