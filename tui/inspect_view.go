package tui

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/text"
)

// Sizes in terminal cells.
const (
	groupDetailHeight  = 6
	groupBarWidth      = 8
	maxGroupTableWidth = 160
	// groupFixedWidth is the width of a row without its label.
	groupFixedWidth = 45
	// narrowGroupFixedWidth applies below mediumScreenWidth, where a row omits the bar and the newest age.
	narrowGroupFixedWidth = 25
)

// inspectView lists the message groups that the inspect command returns.
type inspectView struct {
	queueScan
	cursor listCursor
}

func newInspectView(context viewContext, key diagnose.Key) *inspectView {
	v := &inspectView{queueScan: queueScan{viewContext: context, key: key}}
	v.startScan("inspect")
	return v
}

func (v *inspectView) messageGroups() []*messages.Group {
	if inspection, ok := v.task.result.(*messages.Inspection); ok {
		return inspection.Groups
	}
	return nil
}

func (v *inspectView) refreshData() {
	if v.takeFinishedAction() != nil {
		v.isStale = true
	}
}

func (v *inspectView) keyBindings() []binding {
	bindings, groups := []binding{v.backBinding()}, v.messageGroups()
	if len(groups) > 0 {
		group := groups[min(v.cursor.index, len(groups)-1)]
		selection := messageSelection{description: "the selected group", where: group.Where, lacksOrigin: group.Origin == nil}
		openGroup := binding{keys: "enter", help: "messages: show the messages of the selected group",
			handler: func() { v.pushView(newPeekView(v.viewContext, v.key, group.Where)) }}
		bindings = slices.Concat(bindings, v.cursor.cursorBindings(len(groups), nil), []binding{openGroup},
			v.moveBindings(selection), v.repairBindings(selection))
	}
	if v.task.isDone {
		bindings = append(bindings, binding{keys: "i", help: "scan again", handler: func() { v.startScan("inspect") }})
	}
	return bindings
}

func (v *inspectView) render(width, height int) []string {
	if !v.hasSucceeded() {
		return v.renderStatus(width)
	}
	inspection, groups := v.task.result.(*messages.Inspection), v.messageGroups()
	totals := fmt.Sprintf(" %s in %s", text.FormatCount(inspection.Matched), text.FormatPlural(len(groups), "group"))
	lines := []string{renderDivider(renderBold("Messages in "+v.key.Name)+faintStyle.Render(totals), width)}
	lines = append(lines, v.renderStaleWarning()...)
	if !inspection.Complete {
		warning := fmt.Sprintf("  Partial scan: the first %s of %s.", text.FormatCount(inspection.Scanned), text.FormatPlural(inspection.Ready, "message"))
		lines = append(lines, faintStyle.Render(warning))
	}
	if len(groups) == 0 {
		return append(lines, "", renderNoMessages())
	}
	labelWidth := min(width, maxGroupTableWidth) - groupFixedWidth
	formatRow := func(count, bar, label, oldest, newest string) string {
		if width < mediumScreenWidth {
			return alignRight(count, 9) + " " + fitWidth(label, width-narrowGroupFixedWidth) + alignRight(oldest, 12)
		}
		return alignRight(count, 9) + " " + fitWidth(bar, groupBarWidth) + " " + fitWidth(label, labelWidth) + alignRight(oldest, 12) + alignRight(newest, 12)
	}
	lines = append(lines, faintStyle.Render("  "+formatRow("COUNT", "", "TASK, ORIGIN, REASON: ERROR", "OLDEST", "NEWEST")))
	from, to := v.cursor.scrollToSelection(len(groups), height-len(lines)-groupDetailHeight)
	for i, group := range groups[from:to] {
		isSelected := from+i == v.cursor.index
		label := highlightIfSelected(text.EscapeControlChars(group.FormatLabel()), isSelected)
		bar := renderBar(float64(group.Count)/float64(inspection.Matched), groupBarWidth)
		row := formatRow(text.FormatCount(group.Count), bar, label, messages.FormatAge(group.Oldest), messages.FormatAge(group.Newest))
		lines = append(lines, renderPointer(isSelected)+row)
	}
	return append(fitHeight(lines, min(height-groupDetailHeight, len(lines)+1)), renderGroupDetail(groups[v.cursor.index], width)...)
}

func renderGroupDetail(group *messages.Group, width int) []string {
	lines := []string{renderDivider("", width)}
	if group.Example != nil {
		// The limit keeps the example within two wrapped lines.
		lines = append(lines, wrapText(faintStyle.Render(" Error    "), text.Truncate(*group.Example, 2*width-30), width)...)
	}
	return append(lines, wrapText(faintStyle.Render(" --where  "), group.Where, width, accentStyle)...)
}
