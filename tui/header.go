package tui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// noticeDuration is long enough to read maxNoticeLines lines.
	noticeDuration = 6 * time.Second
	// maxFindingLines, maxNoticeLines and maxJobBars leave most of a 24-line terminal to the current view.
	maxFindingLines = 2
	maxNoticeLines  = 2
	maxJobBars      = 3
	jobBarWidth     = 12
)

func (m *model) renderHeader() []string {
	lines := []string{justifyLine(newBadgeStyle(blue).Render(" Spillway ")+" "+m.renderConnection(), " "+m.renderDataAge()+" ", m.width)}
	if m.state.snapshot != nil && len(m.state.snapshot.Alarms) > 0 {
		alarms := text.EscapeControlChars(strings.Join(m.state.snapshot.Alarms, ", "))
		lines = append(lines, newBadgeStyle(darkRed).Render(fitWidth(" ALARM: "+alarms+". Publishers are blocked.", m.width)))
	}
	for _, finding := range m.state.findings[:min(len(m.state.findings), maxFindingLines)] {
		lines = append(lines, warningStyle.Bold(true).Render(fitWidth(" "+formatFindingTitle(finding), m.width)))
	}
	if notice := m.currentNotice(); notice != "" {
		noticeLines := wrapText(" ", notice, m.width, warningStyle)
		return append(lines, truncateLines(noticeLines, maxNoticeLines, m.width)...)
	}
	if m.hint != "" && len(m.views) == 1 {
		return append(lines, wrapText(" ", m.hint, m.width, accentStyle)...)
	}
	return lines
}

func (m *model) renderConnection() string {
	var parts []string
	if m.state.snapshot != nil {
		parts = append(parts, renderBold(m.state.snapshot.Cluster))
	}
	if m.state.showsAllVhosts {
		parts = append(parts, "all vhosts")
	} else if m.state.vhost != "" {
		parts = append(parts, "vhost "+renderBold(m.state.vhost))
	}
	if m.state.contextName != "" {
		parts = append(parts, "context "+renderBold(m.state.contextName))
	}
	if m.state.isReadOnly {
		parts = append(parts, warningStyle.Render("read-only"))
	} else if m.state.isProtected {
		parts = append(parts, warningStyle.Render("protected"))
	}
	return strings.Join(parts, faintStyle.Render(" · "))
}

func (m *model) renderDataAge() string {
	age := time.Since(m.state.fetchedAt)
	switch {
	case m.player != nil:
		return m.player.renderStatus()
	case m.state.snapshot == nil:
		return faintStyle.Render("connecting")
	case m.state.pollErr != nil:
		return newBadgeStyle(darkRed).Render(" STALE " + text.FormatDuration(age.Round(time.Second)) + " ")
	}
	return faintStyle.Render(fmt.Sprintf("data %s old", text.FormatDuration(age.Truncate(time.Second))))
}

// currentNotice returns the last notice until it expires, and otherwise the poll error, if any.
func (m *model) currentNotice() string {
	if m.notice != "" && time.Since(m.noticeShownAt) < noticeDuration {
		return m.notice
	}
	if m.state.pollErr != nil {
		return m.state.pollErr.Error() + ". Retrying."
	}
	return ""
}

// renderJobBars returns a progress line for each applying task that the current view does not display.
func (m *model) renderJobBars() []string {
	var lines []string
	for _, t := range slices.Backward(m.tasks) {
		if t.isApplying() && !m.isTaskVisible(t) && len(lines) < maxJobBars {
			lines = append(lines, " "+renderBar(t.progressRatio, jobBarWidth)+" "+renderBold(t.title)+" "+text.EscapeControlChars(t.progressText))
		}
	}
	if m.isQuitting {
		lines = append(lines, warningStyle.Render(" Waiting for jobs to stop…"))
	}
	return lines
}
