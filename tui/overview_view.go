package tui

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

// Heights in lines.
const (
	// previewTextHeight is reserved for the preview's text, so that its chart does not move with the selection.
	previewTextHeight = 5
	minPreviewHeight  = 7
	minSummaryHeight  = 2
	// A view of tallViewHeight or more reserves tallPreviewHeight lines, which includes a chart.
	tallViewHeight    = 40
	tallPreviewHeight = 20
)

// overviewView lists the queues, and previews the selected one.
type overviewView struct {
	viewContext
	cursor listCursor
	// selectedKey keeps the cursor on one queue when the order changes. While it is nil, the first row is selected.
	selectedKey *diagnose.Key

	filterInput  textinput.Model
	sortIndex    int
	hidesHealthy bool
	// isUnfolded lists every queue. Otherwise similar queues share a row, unless the list is filtered or sorted.
	isUnfolded bool

	// The fields below are cached for cachedQuery.
	cachedQuery    rowQuery
	rows           []*diagnose.Verdict
	groupsByRow    map[*diagnose.Verdict]diagnosis.VerdictGroup // only the folded rows
	stateCounts    map[diagnose.State]int
	maxNameLength  int
	maxCauseLength int
}

// rowQuery is every input of the overview's rows.
type rowQuery struct {
	snapshot     *diagnose.Snapshot
	filter       string // lower case
	sortIndex    int
	hidesHealthy bool
	isUnfolded   bool
}

// nestsHoldings reports whether holding queues are listed under their source.
func (q rowQuery) nestsHoldings() bool { return q.filter == "" && q.sortIndex == 0 }

func (q rowQuery) foldsRows() bool { return !q.isUnfolded && q.nestsHoldings() }

func (q rowQuery) matchesVerdict(verdict *diagnose.Verdict) bool {
	if q.hidesHealthy && verdict.State == diagnose.Healthy {
		return false
	}
	name := strings.ToLower(verdict.Name)
	return strings.Contains(name, q.filter) || string(verdict.State) == q.filter || text.IsGlob(q.filter) && text.MatchGlob(q.filter, name)
}

func newOverviewView(context viewContext) *overviewView {
	return &overviewView{viewContext: context, filterInput: newTextInput("")}
}

// refreshRows filters and sorts the verdicts, unless the cached rows are still valid.
func (v *overviewView) refreshRows() {
	query := rowQuery{v.state.snapshot, strings.ToLower(v.filterInput.Value()), v.sortIndex, v.hidesHealthy, v.isUnfolded}
	if query == v.cachedQuery {
		return
	}
	v.cachedQuery, v.rows, v.stateCounts = query, v.rows[:0], map[diagnose.State]int{}
	v.maxNameLength, v.maxCauseLength = 0, 0
	for _, verdict := range v.state.verdicts {
		v.stateCounts[verdict.State]++
	}
	for _, verdict := range v.buildUnfilteredRows(query) {
		if query.matchesVerdict(verdict) || query.nestsHoldings() && v.hasNestedRows(verdict) {
			v.rows = append(v.rows, verdict)
			v.maxNameLength = max(v.maxNameLength, len(v.formatName(verdict)))
			v.maxCauseLength = max(v.maxCauseLength, len(verdict.Cause))
		}
	}
	if compare := sortOrders[v.sortIndex].compare; compare != nil {
		slices.SortStableFunc(v.rows, compare)
	}
	if v.selectedKey == nil {
		v.cursor.index = 0
		return
	}
	isSelected := func(verdict *diagnose.Verdict) bool { return verdict.Key() == *v.selectedKey }
	index := slices.IndexFunc(v.rows, func(row *diagnose.Verdict) bool {
		return isSelected(row) || slices.ContainsFunc(v.groupsByRow[row].Members, isSelected)
	})
	if index >= 0 {
		v.cursor.index = index
	}
}

// buildUnfilteredRows returns a verdict for each row, and stores the folded ones in groupsByRow.
func (v *overviewView) buildUnfilteredRows(query rowQuery) []*diagnose.Verdict {
	v.groupsByRow = map[*diagnose.Verdict]diagnosis.VerdictGroup{}
	if !query.nestsHoldings() {
		return v.state.verdicts
	}
	if !query.foldsRows() {
		return v.state.nestedVerdicts
	}
	rows := make([]*diagnose.Verdict, len(v.state.groups))
	for i, group := range v.state.groups {
		rows[i] = group.BuildRow()
		if group.IsFolded() {
			v.groupsByRow[rows[i]] = group
		}
	}
	return rows
}

// hasNestedRows reports whether non-empty holding queues are nested under row. Such a row is listed even if it is healthy and healthy queues are hidden.
func (v *overviewView) hasNestedRows(row *diagnose.Verdict) bool {
	return v.state.holdings.hasHeldMessages(row) || v.state.holdings.hasHeldMessages(v.groupsByRow[row].Members...)
}

func (v *overviewView) formatName(verdict *diagnose.Verdict) string {
	if v.cachedQuery.nestsHoldings() && v.state.holdings.sourceByHolding[verdict.Key()] != nil {
		_, actionID := splitHoldingName(verdict.Name)
		return holdingRowPrefix + " " + actionID
	}
	return diagnosis.FormatQueueName(verdict, v.state.showsAllVhosts)
}

// selectedVerdict returns the verdict of the selected queue, or nil if there are no rows. For a folded row it is that of the first member.
func (v *overviewView) selectedVerdict() *diagnose.Verdict {
	row := v.selectedRow()
	if group := v.groupsByRow[row]; group.IsFolded() {
		return group.Members[0]
	}
	return row
}

// selectedRow refreshes the rows and returns the selected one, or nil if there are none.
func (v *overviewView) selectedRow() *diagnose.Verdict {
	v.refreshRows()
	if len(v.rows) == 0 {
		return nil
	}
	return v.rows[min(v.cursor.index, len(v.rows)-1)]
}

func (v *overviewView) pinSelection() {
	if verdict := v.selectedVerdict(); verdict != nil {
		v.selectedKey = new(verdict.Key())
	}
}

func (v *overviewView) toggleFolding() {
	v.pinSelection()
	v.isUnfolded = !v.isUnfolded
}

func (v *overviewView) isModal() bool { return v.filterInput.Focused() }

func (v *overviewView) handleTextInput(msg tea.KeyMsg) bool {
	if !v.filterInput.Focused() || isNavigationKey(msg) {
		return false
	}
	v.filterInput, _ = v.filterInput.Update(msg)
	return true
}

func (v *overviewView) keyBindings() []binding {
	selected := v.selectedVerdict()
	bindings := v.cursor.cursorBindings(len(v.rows), v.pinSelection)
	clearFilter := binding{keys: "esc", help: "clear the filter", handler: func() {
		v.filterInput.Reset()
		v.filterInput.Blur()
	}}
	if v.filterInput.Focused() {
		return append(bindings, binding{keys: "enter", help: "apply the filter", handler: v.filterInput.Blur}, clearFilter)
	}
	// An action needs one queue, so a folded row must be unfolded first.
	isFoldedRow := v.groupsByRow[v.selectedRow()].IsFolded()
	if isFoldedRow {
		bindings = append(bindings, binding{keys: "enter", help: "unfold: list each of these queues", handler: v.toggleFolding})
	} else if selected != nil {
		bindings = append(bindings, binding{keys: "enter", help: "open: show the queue's charts, evidence and advice", handler: func() {
			v.pinSelection()
			v.dispatchMessage(focusQueueMsg{selected.Key()})
			v.pushView(&queueView{viewContext: v.viewContext, key: selected.Key()})
		}})
	}
	if v.filterInput.Value() != "" {
		bindings = append(bindings, clearFilter)
	}
	if len(v.state.findings) > 0 {
		bindings = append(bindings, binding{keys: "F", help: "findings: show their evidence and advice", handler: func() {
			v.pushView(&findingsView{viewContext: v.viewContext})
		}})
	}
	if len(v.state.groups) < len(v.state.verdicts) {
		bindings = append(bindings, binding{keys: "z", help: "fold: fold or unfold similar and holding queues", isHidden: !v.isUnfolded, handler: v.toggleFolding})
	}
	healthyHelp := "hide healthy"
	if v.hidesHealthy {
		healthyHelp = "show healthy"
	}
	bindings = append(bindings,
		binding{keys: "/", help: "filter: by name, glob or state", handler: func() { v.filterInput.Focus() }},
		binding{keys: "s", help: "sort: by severity, depth, wait, arrivals or name", handler: func() { v.sortIndex = (v.sortIndex + 1) % len(sortOrders) }},
		binding{keys: "H", help: healthyHelp, handler: func() { v.hidesHealthy = !v.hidesHealthy }})
	if selected != nil && !isFoldedRow {
		bindings = append(bindings, v.queueBindings(selected.Key(), true)...)
	}
	if selected != nil && len(selected.Advice) > 0 {
		bindings = append(bindings, v.newCopyAdviceBinding(selected.Advice[0]))
	}
	if !v.state.isPlayback {
		bindings = append(bindings,
			binding{keys: "v", help: "vhost: switch to another vhost", handler: func() { v.dispatchMessage(openVhostPickerMsg{}) }},
			binding{keys: "c", help: "context: switch to another context", handler: func() { v.dispatchMessage(openContextPickerMsg{}) }})
	}
	return bindings
}

func (v *overviewView) render(width, height int) []string {
	if v.state.snapshot == nil {
		return []string{"", faintStyle.Render("  Loading queues…")}
	}
	selected := v.selectedVerdict()
	table := newQueueTable(v.state, v.maxNameLength, v.maxCauseLength, width)
	lines := []string{v.renderStatusLine(width), table.renderHeading()}
	if selected == nil {
		return append(lines, "", faintStyle.Render("  "+v.explainEmptyList()))
	}

	// The preview uses the lines that the list does not need.
	previewHeight := max(min(minPreviewHeight, height*2/5), height-len(lines)-len(v.rows)-1)
	if height >= tallViewHeight {
		previewHeight = max(previewHeight, tallPreviewHeight)
	}
	from, to := v.cursor.scrollToSelection(len(v.rows), height-len(lines)-previewHeight)
	for i, verdict := range v.rows[from:to] {
		lines = append(lines, table.renderRow(v.formatName(verdict), verdict, from+i == v.cursor.index))
	}
	return append(fitHeight(lines, height-previewHeight), v.renderPreview(selected, width, previewHeight)...)
}

func (v *overviewView) explainEmptyList() string {
	switch {
	case len(v.state.verdicts) == 0:
		return "No queues found. Press v to switch the vhost."
	case v.filterInput.Value() != "":
		return "No queue matches the filter."
	}
	return "All queues are healthy. Press H to show them."
}

// renderStatusLine returns the queue count of each state, or the filter, followed by the position and the sort order.
func (v *overviewView) renderStatusLine(width int) string {
	var counts []string
	for _, state := range diagnose.States {
		if count := v.stateCounts[state]; count > 0 {
			counts = append(counts, selectStateStyle(state).Bold(state.IsIncident()).Render(fmt.Sprintf("%s %s", text.FormatCount(count), state)))
		}
	}
	left, right := " "+strings.Join(counts, "  "), sortOrders[v.sortIndex].name
	if v.filterInput.Focused() || v.filterInput.Value() != "" {
		left = keyStyle.Render(" /") + v.filterInput.View()
	}
	isScrollable := v.cursor.pageSize > 0 && len(v.rows) > v.cursor.pageSize
	if isScrollable || len(v.rows) < len(v.state.verdicts) {
		right = fmt.Sprintf("%s of %s, %s", text.FormatCount(min(v.cursor.index+1, len(v.rows))), text.FormatCount(len(v.rows)), right)
	}
	return justifyLine(left, faintStyle.Render(" "+right+" "), width)
}

func (v *overviewView) renderPreview(verdict *diagnose.Verdict, width, height int) []string {
	headline := diagnosis.FormatHeadline(verdict)
	title := renderQueueName(verdict.Name, max(width-len(headline)-1-dividerPaddingWidth, minNameWidth)) + " " + selectStateStyle(verdict.State).Render(headline)
	// The advice has priority over all but the first lines of the summary.
	summary := wrapText(" ", verdict.Summary, width)
	var advice []string
	if len(verdict.Advice) > 0 {
		maxReasonHeight := height - 2 - min(len(summary), minSummaryHeight)
		advice = append(truncateLines(wrapText(accentStyle.Render(" Next: "), verdict.Advice[0].Why, width), maxReasonHeight, width),
			accentStyle.Render(fitWidth("       "+formatAdviceCommand(verdict.Advice[0]), width)))
	}
	lines := slices.Concat([]string{renderDivider(title, width)}, truncateLines(summary, height-1-len(advice), width), advice)
	chartHeight := height - max(len(lines), previewTextHeight)
	if chartHeight < minCompactChartHeight {
		return lines
	}
	return append(fitHeight(lines, height-chartHeight), v.state.buildChart(verdict.Key(), autoChartRange).render(width, chartHeight)...)
}
