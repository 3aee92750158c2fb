package tui

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

// Column widths in terminal cells.
const (
	minNameWidth       = 10
	preferredNameWidth = 24
	minSummaryWidth    = 40
	narrowTrendWidth   = 10
	wideTrendWidth     = 25
)

// sortOrders are the orders that the "s" key cycles through. A nil compare keeps the classifier's order.
var sortOrders = []struct {
	name    string
	compare func(a, b *diagnose.Verdict) int
}{
	{"by severity", nil},
	{"by depth", newDescendingComparator((*diagnose.Verdict).Depth)},
	{"by wait", newDescendingComparator(func(v *diagnose.Verdict) *float64 { return cmp.Or(v.WaitSeconds, v.OldestSeconds) })},
	{"by arrivals", newDescendingComparator(func(v *diagnose.Verdict) *float64 { return v.InRate })},
	{"by name", func(a, b *diagnose.Verdict) int { return cmp.Compare(a.Name, b.Name) }},
}

// newDescendingComparator orders verdicts by metric, largest first. A nil metric sorts last.
func newDescendingComparator[T int64 | float64](metric func(*diagnose.Verdict) *T) func(a, b *diagnose.Verdict) int {
	sortKey := func(verdict *diagnose.Verdict) float64 {
		if value := metric(verdict); value != nil {
			return float64(*value)
		}
		return math.Inf(-1)
	}
	return func(a, b *diagnose.Verdict) int { return cmp.Compare(sortKey(b), sortKey(a)) }
}

// optionalColumns are omitted, in this order, until the queue names fit.
var optionalColumns = []string{"TREND", "CONS", "DRAIN", "WAIT"}

// queueTable is the column layout of the overview for one terminal width.
type queueTable struct {
	nameWidth int
	// columns follow the name and the state.
	columns []tableColumn
}

type tableColumn struct {
	heading    string
	width      int
	renderCell func(*diagnose.Verdict) string
}

func newNumericColumn(heading string, width int, format func(*diagnose.Verdict) string) tableColumn {
	return tableColumn{alignRight(heading, width), width, func(v *diagnose.Verdict) string { return alignRight(format(v), width) }}
}

// buildQueueColumns returns the columns that follow the name and the state. It omits the cause if maxCauseLength is 0.
func buildQueueColumns(state *sharedState, maxCauseLength, width int) []tableColumn {
	trendWidth := narrowTrendWidth
	if width >= wideScreenWidth {
		trendWidth = wideTrendWidth
	}
	var columns []tableColumn
	if maxCauseLength > 0 {
		causeWidth := maxCauseLength + 1
		columns = append(columns, tableColumn{" CAUSE", causeWidth, func(v *diagnose.Verdict) string { return fitWidth(" "+formatCause(v.Cause), causeWidth) }})
	}
	if width >= mediumScreenWidth {
		columns = append(columns, newNumericColumn("CONS", 5, func(v *diagnose.Verdict) string { return text.FormatOptional(v.Consumers, formatCompactCount) }))
	}
	return append(columns,
		newNumericColumn("DEPTH", 7, func(v *diagnose.Verdict) string { return text.FormatOptional(v.Depth(), formatCompactCount) }),
		newNumericColumn("IN", 8, func(v *diagnose.Verdict) string { return text.FormatOptional(v.InRate, formatCompactRate) }),
		newNumericColumn("OUT", 8, func(v *diagnose.Verdict) string { return text.FormatOptional(v.OutRate, formatCompactRate) }),
		tableColumn{"  TREND", trendWidth, func(v *diagnose.Verdict) string {
			queue := state.queues[v.Key()].Queue
			if queue == nil { // the row of a folded group
				return fitWidth("", trendWidth)
			}
			return "  " + selectStateStyle(v.State).Render(renderSparkline(queue.Points(), trendWidth-2))
		}},
		newNumericColumn("WAIT", 7, formatWaitTime),
		newNumericColumn("DRAIN", 7, diagnosis.FormatDrainTime))
}

func newQueueTable(state *sharedState, maxNameLength, maxCauseLength, width int) queueTable {
	columns := buildQueueColumns(state, maxCauseLength, width)
	// One space follows the name, and one is the right margin.
	availableWidth := width - pointerWidth - stateLabelWidth - 2
	for _, column := range columns {
		availableWidth -= column.width
	}
	for _, heading := range optionalColumns {
		index := slices.IndexFunc(columns, func(column tableColumn) bool { return strings.TrimSpace(column.heading) == heading })
		if index >= 0 && availableWidth < max(min(maxNameLength, preferredNameWidth), minNameWidth) {
			availableWidth += columns[index].width
			columns = slices.Delete(columns, index, index+1)
		}
	}
	nameWidth := max(min(availableWidth, max(maxNameLength+1, preferredNameWidth)), minNameWidth)
	summaryWidth := availableWidth - nameWidth
	if summaryWidth < minSummaryWidth {
		return queueTable{max(availableWidth, minNameWidth), columns}
	}
	return queueTable{nameWidth, append(columns, tableColumn{"  VERDICT", summaryWidth, func(v *diagnose.Verdict) string {
		return faintStyle.Render(fitWidth("  "+text.EscapeControlChars(v.Summary), summaryWidth))
	}})}
}

func (t queueTable) renderHeading() string {
	heading := renderPointer(false) + fitWidth("QUEUE", t.nameWidth) + " " + fitWidth(" STATE", stateLabelWidth)
	for _, column := range t.columns {
		heading += fitWidth(column.heading, column.width)
	}
	return faintStyle.Render(heading)
}

func (t queueTable) renderRow(name string, verdict *diagnose.Verdict, isSelected bool) string {
	row := renderPointer(isSelected) + highlightIfSelected(fitName(name, t.nameWidth), isSelected) + " " + renderStateLabel(verdict.State)
	for _, column := range t.columns {
		row += column.renderCell(verdict)
	}
	return row
}
