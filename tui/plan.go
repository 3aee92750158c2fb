package tui

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/lipgloss"

	"github.com/spillway-mq/spillway/internal/action"
)

// planLabelWidth, in terminal cells, matches action.Plan.Print.
const planLabelWidth = 8

// renderPlan returns one styled line for each row of plan.
func renderPlan(plan *action.Plan) []string {
	var lines []string
	for _, row := range plan.BuildRows() {
		if row.Kind == action.RowSummary {
			lines = append(lines, boldStyle.Render(row.Label+": "+row.Text))
			continue
		}
		padding := strings.Repeat(" ", max(0, planLabelWidth-len(row.Label)))
		if row.Label == "" {
			row.Text = selectRowStyle(row.Kind).Render(row.Text)
		}
		lines = append(lines, fmt.Sprintf("  %s%s %s", selectRowStyle(row.Kind).Render(row.Label), padding, row.Text))
	}
	return lines
}

func selectRowStyle(kind action.RowKind) lipgloss.Style {
	switch kind {
	case action.RowDiffAfter:
		return successStyle
	case action.RowRefused, action.RowDiffBefore:
		return errorStyle
	case action.RowOverridden, action.RowNote:
		return warningStyle
	default:
		return faintStyle
	}
}
