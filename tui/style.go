package tui

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/lipgloss"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// The colors are ANSI 256 mid-tones, which are legible on both light and dark backgrounds.
// Color is never the only indicator of a state.
const (
	red       lipgloss.Color = "196"
	darkRed   lipgloss.Color = "160"
	orange    lipgloss.Color = "166"
	purple    lipgloss.Color = "164"
	green     lipgloss.Color = "35"
	darkGreen lipgloss.Color = "29"
	teal      lipgloss.Color = "31"
	blue      lipgloss.Color = "33"
	gray      lipgloss.Color = "243"
	white     lipgloss.Color = "231"
)

// Widths, in terminal cells, of the results of renderPointer and renderStateLabel.
const (
	pointerWidth    = 2
	stateLabelWidth = 10
)

var (
	boldStyle     = lipgloss.NewStyle().Bold(true)
	faintStyle    = lipgloss.NewStyle().Foreground(gray)
	accentStyle   = lipgloss.NewStyle().Foreground(blue)
	keyStyle      = accentStyle.Bold(true)
	errorStyle    = lipgloss.NewStyle().Foreground(red).Bold(true)
	warningStyle  = lipgloss.NewStyle().Foreground(orange)
	successStyle  = lipgloss.NewStyle().Foreground(green)
	selectedStyle = lipgloss.NewStyle().Reverse(true).Bold(true)

	arrivalsStyle, completionsStyle, depthStyle = warningStyle, successStyle, accentStyle
)

var stateColors = map[diagnose.State]lipgloss.Color{
	diagnose.Stalled: darkRed, diagnose.Surge: purple, diagnose.Slow: orange,
	diagnose.Unknown: gray, diagnose.Draining: teal, diagnose.Parked: blue, diagnose.Healthy: darkGreen,
}

// isColorEnabled reports whether styles produce escape sequences. They do not with NO_COLOR, for example.
func isColorEnabled() bool { return successStyle.Render("x") != "x" }

func newBadgeStyle(background lipgloss.Color) lipgloss.Style {
	return boldStyle.Background(background).Foreground(white)
}

func selectStateStyle(state diagnose.State) lipgloss.Style {
	if state == diagnose.Healthy {
		return successStyle
	}
	return lipgloss.NewStyle().Foreground(stateColors[state])
}

// renderStateLabel returns an incident state as an upper-case badge, and any other state as colored text.
func renderStateLabel(state diagnose.State) string {
	label := fmt.Sprintf(" %-*s ", stateLabelWidth-2, state)
	if state.IsIncident() {
		return newBadgeStyle(stateColors[state]).Render(strings.ToUpper(label))
	}
	return selectStateStyle(state).Render(label)
}

// renderBold escapes the control characters in s and makes it bold.
func renderBold(s string) string { return boldStyle.Render(text.EscapeControlChars(s)) }

func renderPointer(isSelected bool) string {
	if isSelected {
		return keyStyle.Render("▶ ")
	}
	return "  "
}

func highlightIfSelected(s string, isSelected bool) string {
	if isSelected {
		return selectedStyle.Render(s)
	}
	return s
}

// renderBar returns a progress bar. ratio is clamped to the range 0 to 1.
func renderBar(ratio float64, width int) string {
	filledWidth := int(min(max(ratio, 0), 1) * float64(width))
	return accentStyle.Render(strings.Repeat("█", filledWidth)) + faintStyle.Render(strings.Repeat("░", width-filledWidth))
}
