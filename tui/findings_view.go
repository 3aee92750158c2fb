package tui

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// findingsView displays the evidence and advice of the problems that belong to no single queue.
type findingsView struct {
	viewContext
	viewport viewport
}

func formatFindingTitle(finding diagnose.Finding) string {
	return text.EscapeControlChars(string(finding.Code) + ": " + finding.Summary)
}

func (v *findingsView) keyBindings() []binding { return v.viewport.scrollBindings() }

func (v *findingsView) render(width, height int) []string {
	if len(v.state.findings) == 0 {
		return []string{"", faintStyle.Render("  There are no findings.")}
	}
	var lines []string
	for _, finding := range v.state.findings {
		lines = append(lines, renderTitle(string(finding.Code), width))
		lines = append(lines, wrapText(" ", finding.Summary, width)...)
		for _, evidence := range finding.Evidence {
			if evidence != finding.Summary {
				lines = append(lines, wrapText(faintStyle.Render(" • "), evidence, width)...)
			}
		}
		for _, advice := range finding.Advice {
			lines = append(lines, wrapText(" > ", advice.Why, width)...)
			lines = append(lines, wrapText("     ", advice.Command, width, accentStyle)...)
		}
	}
	return v.viewport.renderLines(lines, height)
}
