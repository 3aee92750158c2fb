package tui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// Sizes in terminal cells.
const (
	minSidePanelHeight     = 30
	maxSidePanelWidth      = 80
	minTabPanelHeight      = 5
	maxAdviceCommandHeight = 2
)

// chartRanges are the time ranges that the "t" key cycles through.
var chartRanges = []time.Duration{autoChartRange, 2 * time.Minute, 10 * time.Minute, time.Hour}

// queueTab identifies a panel of queueView.
type queueTab int

const (
	adviceTab queueTab = iota
	evidenceTab
	consumersTab
	routeTab
	tabCount
)

var tabTitles = [tabCount]string{"Advice", "Evidence", "Consumers", "Route"}

// queueView displays one queue: its verdict, charts, advice, consumers and dead-letter routing.
type queueView struct {
	viewContext
	key          diagnose.Key
	adviceCursor listCursor
	viewport     viewport
	activeTab    queueTab
	rangeIndex   int
	// showsAllPanels is set if the last render had space for all panels beside the chart.
	showsAllPanels bool
}

// availableAdvice returns the verdict's advice, without the actions that a read-only context refuses.
func (v *queueView) availableAdvice(verdict *diagnose.Verdict) []diagnose.Advice {
	return slices.DeleteFunc(slices.Clone(verdict.Advice), func(advice diagnose.Advice) bool {
		call, err := parseCall(advice.Argv)
		debuglog.IgnoreError("parse the command of an advice", err)
		return err != nil || call.IsAction && v.state.isReadOnly && !v.state.isPlayback
	})
}

func (v *queueView) keyBindings() []binding {
	verdict := v.state.queues[v.key].Verdict
	if verdict == nil {
		return nil
	}
	bindings := v.viewport.scrollBindings()
	if v.activeTab == adviceTab || v.showsAllPanels {
		bindings = v.adviceBindings(v.availableAdvice(verdict))
	}
	if !v.showsAllPanels {
		bindings = append(bindings, binding{keys: "tab", help: "panel: advice, evidence, consumers, route", handler: func() {
			v.activeTab = (v.activeTab + 1) % tabCount
			v.viewport = viewport{}
		}})
	}
	bindings = append(bindings, v.queueBindings(v.key, false)...)
	return append(bindings, binding{keys: "t", help: "range: automatic, 2 minutes, 10 minutes, 1 hour",
		handler: func() { v.rangeIndex = (v.rangeIndex + 1) % len(chartRanges) }})
}

func (v *queueView) adviceBindings(advice []diagnose.Advice) []binding {
	bindings := v.adviceCursor.cursorBindings(len(advice), nil)
	if len(advice) == 0 {
		return bindings
	}
	selected := advice[min(v.adviceCursor.index, len(advice)-1)]
	if !v.state.isPlayback {
		bindings = append(bindings, binding{keys: "enter", help: "run advice: show the plan for the selected step",
			handler: func() { v.openCommand(v.key.Vhost, selected.Argv) }})
	}
	return append(bindings, v.newCopyAdviceBinding(selected))
}

func (v *queueView) render(width, height int) []string {
	observation := v.state.queues[v.key]
	if observation.Verdict == nil {
		return renderMissingQueue(v.key, width)
	}
	lines := v.state.renderSummary(observation.Verdict, width)
	queueChart := v.state.buildChart(v.key, chartRanges[v.rangeIndex])
	availableHeight := height - len(lines)

	v.showsAllPanels = width >= wideScreenWidth && height >= minSidePanelHeight
	if v.showsAllPanels {
		panelWidth := min(width*2/5, maxSidePanelWidth)
		var panels []string
		for tab := range tabCount {
			panel := v.renderPanel(tab, observation, panelWidth, availableHeight/3)
			panels = slices.Concat(panels, []string{renderTitle(tabTitles[tab], panelWidth)}, panel, []string{""})
		}
		return slices.Concat(lines, []string{""}, joinColumns(queueChart.render(width-panelWidth-2, availableHeight-1), width-panelWidth, panels))
	}
	panelHeight := max(minTabPanelHeight, availableHeight*2/5-1)
	if advice := v.availableAdvice(observation.Verdict); v.activeTab == adviceTab && len(advice) > 0 {
		// The selected step and the scroll indicator have priority over the chart.
		stepHeight := len(renderAdviceStep(advice[min(v.adviceCursor.index, len(advice)-1)], true, width))
		panelHeight = max(panelHeight, min(stepHeight+1, availableHeight-1))
	}
	panel := v.viewport.renderLines(v.renderPanel(v.activeTab, observation, width, panelHeight), panelHeight)
	if chartHeight := availableHeight - panelHeight - 1; chartHeight >= minCompactChartHeight {
		lines = append(lines, queueChart.render(width, chartHeight)...)
	}
	return slices.Concat(lines, []string{v.renderTabBar(width)}, panel)
}

func renderMissingQueue(key diagnose.Key, width int) []string {
	return wrapText("  ", "Queue "+key.Name+" no longer exists on the broker.", width, faintStyle)
}

// renderSummary returns the name, state, cause, summary and metrics of a queue.
func (s *sharedState) renderSummary(verdict *diagnose.Verdict, width int) []string {
	duration := ""
	if verdict.Since != nil {
		duration = "for " + text.FormatDuration(s.snapshot.At.Sub(*verdict.Since).Truncate(time.Second)) + " "
	}
	headline := " " + renderStateLabel(verdict.State) + " " + selectStateStyle(verdict.State).Bold(true).Render(formatCause(verdict.Cause)) + " "
	title := " " + renderQueueName(verdict.Name, max(width-1-ansi.StringWidth(headline+duration), minNameWidth)) + headline
	lines := append([]string{justifyLine(title, faintStyle.Render(duration), width)}, wrapText(" ", verdict.Summary, width)...)
	return append(lines, renderMetrics(verdict, width))
}

func (v *queueView) renderTabBar(width int) string {
	var titles []string
	for tab := range tabCount {
		if tab == v.activeTab {
			titles = append(titles, keyStyle.Render("["+tabTitles[tab]+"]"))
		} else {
			titles = append(titles, faintStyle.Render(tabTitles[tab]))
		}
	}
	return renderDivider(strings.Join(titles, "  "), width)
}

func (v *queueView) renderPanel(tab queueTab, observation action.Observation, width, height int) []string {
	switch tab {
	case adviceTab:
		return v.renderAdvice(observation.Verdict, width, height)
	case consumersTab:
		return v.renderConsumers(observation.Queue, width, height)
	case routeTab:
		return renderRoute(observation.Queue, width)
	default:
		return renderEvidence(observation.Verdict, width)
	}
}

func (v *queueView) renderConsumers(queue *diagnose.Queue, width, height int) []string {
	consumers := v.state.listConsumers(v.key)
	if len(consumers) == 0 {
		return []string{renderNoConsumers(queue)}
	}
	lines := renderConsumerTable(consumers, -1, width)
	if v.showsAllPanels && len(lines) > height {
		return append(lines[:height-1], faintStyle.Render(fmt.Sprintf("  and %d more", len(lines)-height+1)))
	}
	return lines
}

func renderAdviceStep(step diagnose.Advice, isSelected bool, width int) []string {
	command := truncateLines(wrapText("    ", formatAdviceCommand(step), width, accentStyle), maxAdviceCommandHeight, width)
	return append(wrapText(renderPointer(isSelected), step.Why, width), command...)
}

func (v *queueView) renderAdvice(verdict *diagnose.Verdict, width, height int) []string {
	steps := v.availableAdvice(verdict)
	if len(steps) == 0 {
		return []string{faintStyle.Render("  No advice is available.")}
	}
	v.adviceCursor.index = min(v.adviceCursor.index, len(steps)-1)
	selectedIndex := v.adviceCursor.index
	var lines []string
	var startLines []int
	for i, step := range steps {
		startLines = append(startLines, len(lines))
		lines = append(lines, renderAdviceStep(step, i == selectedIndex, width)...)
	}
	// Skip whole steps from the top until the selected step fits in height.
	selectedEnd := append(startLines, len(lines))[selectedIndex+1]
	firstVisible := slices.IndexFunc(startLines, func(start int) bool { return selectedEnd-start < height })
	return lines[startLines[min(max(firstVisible, 0), selectedIndex)]:]
}
