package tui

import (
	"regexp"
	"slices"
	"strings"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/internal/text"
)

// Sizes in terminal cells.
const (
	// At mediumScreenWidth, views add secondary values. At wideScreenWidth, they add side panels and longer sparklines.
	mediumScreenWidth = 110
	wideScreenWidth   = 140
	// minWrapWidth keeps wrapped text legible after a long prefix.
	minWrapWidth = 10
	// minMiddleEllipsisWidth leaves three cells on each side of the ellipsis.
	minMiddleEllipsisWidth = 7
	// dividerPaddingWidth is the space and the line segment on each side of a divider's label.
	dividerPaddingWidth = 4
)

// fitWidth truncates or pads s, which may be styled, to width cells.
func fitWidth(s string, width int) string {
	actualWidth := ansi.StringWidth(s)
	if actualWidth > width {
		s = ansi.Truncate(s, max(width, 0), "…")
		actualWidth = ansi.StringWidth(s)
	}
	return s + strings.Repeat(" ", max(0, width-actualWidth))
}

// fitHeight truncates or pads lines to height lines.
func fitHeight(lines []string, height int) []string {
	height = max(height, 0)
	lines = slices.Clip(lines[:min(len(lines), height)])
	return append(lines, make([]string, height-len(lines))...)
}

// fitName escapes name and fits it to width. It truncates in the middle, because related queues often differ only in their suffix.
func fitName(name string, width int) string {
	name = text.EscapeControlChars(name)
	nameWidth := ansi.StringWidth(name)
	if nameWidth > width && width >= minMiddleEllipsisWidth {
		suffixWidth := (width - 1) / 2
		name = ansi.Truncate(name, width-1-suffixWidth, "") + "…" + ansi.TruncateLeft(name, nameWidth-suffixWidth+1, "")
	}
	return fitWidth(name, width)
}

// renderQueueName returns name in bold, truncated to maxWidth and not padded.
func renderQueueName(name string, maxWidth int) string {
	return boldStyle.Render(strings.TrimRight(fitName(name, maxWidth), " "))
}

func alignRight(s string, width int) string {
	return fitWidth(strings.Repeat(" ", max(0, width-ansi.StringWidth(s)))+s, width)
}

// justifyLine aligns left and right to the two ends of a line. If they do not fit in width, left is truncated.
func justifyLine(left, right string, width int) string {
	return fitWidth(left, width-ansi.StringWidth(right)) + right
}

// joinColumns returns the lines of left, padded to leftWidth, each followed by the corresponding line of right.
func joinColumns(left []string, leftWidth int, right []string) []string {
	height := max(len(left), len(right))
	left, right = fitHeight(left, height), fitHeight(right, height)
	lines := make([]string, height)
	for i := range lines {
		lines[i] = fitWidth(left[i], leftWidth) + right[i]
	}
	return lines
}

// renderDivider returns a horizontal line that contains label, which must be escaped and may be empty.
func renderDivider(label string, width int) string {
	if label != "" {
		label = " " + label + " "
	}
	return fitWidth(faintStyle.Render("─")+label+faintStyle.Render(strings.Repeat("─", max(0, width-1-ansi.StringWidth(label)))), width)
}

// renderTitle returns a divider that contains title, escaped and in bold.
func renderTitle(title string, width int) string { return renderDivider(renderBold(title), width) }

// wrapAtSpaces wraps s, which may be styled, to width. Unlike ansi.Wrap, it does not break a flag or a name at a hyphen.
func wrapAtSpaces(s string, width int) []string {
	const nonBreakingHyphen = "\u2011"
	wrapped := ansi.Wrap(strings.ReplaceAll(s, "-", nonBreakingHyphen), width, "")
	return strings.Split(strings.ReplaceAll(wrapped, nonBreakingHyphen, "-"), "\n")
}

// wrapText escapes the untrusted text s and wraps it to width. The first line starts with prefix; the others are indented by its width.
func wrapText(prefix, s string, width int, styles ...lipgloss.Style) []string {
	indent := ansi.StringWidth(prefix)
	lines := wrapAtSpaces(text.EscapeControlChars(s), max(width-indent, minWrapWidth))
	for i, line := range lines {
		for _, style := range styles {
			line = style.Render(line)
		}
		lines[i] = prefix + line
		prefix = strings.Repeat(" ", indent)
	}
	return lines
}

// truncateLines returns at most maxCount of lines. If it omits any, the last line ends with an ellipsis within width.
func truncateLines(lines []string, maxCount, width int) []string {
	maxCount = max(maxCount, 1)
	if len(lines) <= maxCount {
		return lines
	}
	return append(slices.Clone(lines[:maxCount-1]), ansi.Truncate(lines[maxCount-1], width-1, "")+"…")
}

// hangingIndentPattern matches the label column of a line, or else its leading spaces.
var hangingIndentPattern = regexp.MustCompile(`^ +\S+ {2,}|^ {2}\S{8} |^ *`)

// wrapStyledLines wraps lines, which must be escaped, to width with a hanging indent.
func wrapStyledLines(lines []string, width int) []string {
	var wrapped []string
	for _, line := range lines {
		if ansi.StringWidth(line) <= width {
			wrapped = append(wrapped, line)
			continue
		}
		indent := min(ansi.StringWidth(hangingIndentPattern.FindString(ansi.Strip(line))), width/3)
		prefix := ansi.Truncate(line, indent, "")
		for _, part := range wrapAtSpaces(ansi.TruncateLeft(line, indent, ""), width-indent) {
			wrapped = append(wrapped, prefix+part)
			prefix = strings.Repeat(" ", indent)
		}
	}
	return wrapped
}

// indentLines prefixes each of lines with one space, in place.
func indentLines(lines []string) []string {
	for i := range lines {
		lines[i] = " " + lines[i]
	}
	return lines
}
