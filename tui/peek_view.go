package tui

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/text"
)

// The number of messages that peekView fetches. It bounds the scan, the bodies in memory and the length of a --where expression.
const (
	initialPeekLimit = 25
	maxPeekLimit     = 400
)

// peekView lists the messages that the peek command returns, above the details of the selected one.
type peekView struct {
	queueScan
	where string
	limit int
	list  messageList
	// loadedTask is the scan whose result is in list.
	loadedTask *task
	detail     viewport
	// isDetailExpanded hides the list.
	isDetailExpanded bool
}

// newPeekView starts a scan for the messages that match where. An empty where matches all messages.
func newPeekView(context viewContext, key diagnose.Key, where string) *peekView {
	v := &peekView{queueScan: queueScan{viewContext: context, key: key}, where: where, limit: initialPeekLimit}
	v.list.isMarked = map[string]bool{}
	v.startPeek()
	return v
}

func (v *peekView) startPeek() {
	flags := []string{"--limit", strconv.Itoa(v.limit)}
	if v.where != "" {
		flags = append(flags, "--where", v.where)
	}
	v.startScan("peek", flags...)
}

// refreshData loads the result of a finished scan, and removes the messages that an action has moved since.
func (v *peekView) refreshData() {
	if result, isPeek := v.task.result.(*messages.PeekResult); isPeek && v.loadedTask != v.task {
		v.loadedTask, v.list.rows = v.task, nil
		for _, message := range result.Messages {
			v.list.rows = append(v.list.rows, messageRow{message.BuildSummary(), message.FormatLines})
		}
		v.moveSelection(0)
	}
	finished := v.takeFinishedAction()
	if finished == nil {
		return
	}
	if len(v.list.rows) > 0 && hasMovedSelection(finished, v.list.buildSelection()) {
		v.list.removeSelection()
		v.detail.scrollToTop()
	} else {
		v.isStale = true
	}
	clear(v.list.isMarked)
}

// hasMovedSelection reports whether the finished task removed exactly the messages of selection from their queue.
func hasMovedSelection(finished *task, selection messageSelection) bool {
	outcome, hasOutcome := finished.result.(*action.Outcome)
	isCopy := finished.call.Name() == "archive" && !slices.Contains(finished.call.Values("remove"), "true")
	return hasOutcome && !isCopy && outcome.Moved == int64(selection.limit) && slices.Contains(finished.call.Values("where"), selection.where)
}

func (v *peekView) moveSelection(delta int) {
	v.list.cursor.index = max(0, min(v.list.cursor.index+delta, len(v.list.rows)-1))
	v.detail.scrollToTop()
}

func (v *peekView) keyBindings() []binding {
	var bindings []binding
	if v.hasSucceeded() && len(v.list.rows) > 0 {
		bindings = slices.Concat(v.navigationBindings(), v.messageBindings())
	}
	if v.hasSucceeded() && v.hasMoreMessages() {
		bindings = append(bindings, binding{keys: "m", help: "more: scan twice as many messages", handler: func() {
			v.limit *= 2
			v.startPeek()
		}})
	}
	if v.task.isDone {
		bindings = append(bindings, binding{keys: "i", help: "scan again", handler: v.startPeek})
	}
	return append(bindings, v.backBinding())
}

// hasMoreMessages reports whether a scan with a higher limit is allowed and may return more messages.
func (v *peekView) hasMoreMessages() bool {
	result, isPeek := v.task.result.(*messages.PeekResult)
	return isPeek && len(result.Messages) == v.limit && v.limit < maxPeekLimit
}

func (v *peekView) navigationBindings() []binding {
	bindings := []binding{
		{keys: "right l n", help: "next message", isHidden: !v.isDetailExpanded, handler: func() { v.moveSelection(1) }},
		{keys: "left h", help: "previous message", isHidden: true, handler: func() { v.moveSelection(-1) }},
	}
	if v.isDetailExpanded {
		collapse := binding{keys: "enter esc", help: "list: show the list again", handler: func() { v.isDetailExpanded = false }}
		return slices.Concat(v.detail.scrollBindings(), bindings, []binding{collapse})
	}
	pageBindings := v.detail.pageBindings()
	for i := range pageBindings {
		pageBindings[i].help += " in the details"
	}
	return slices.Concat(v.list.cursor.rowBindings(len(v.list.rows), v.detail.scrollToTop), pageBindings, bindings,
		[]binding{{keys: "enter", help: "view: show only the selected message", handler: func() { v.isDetailExpanded = true }}})
}

func (v *peekView) messageBindings() []binding {
	selection := v.list.buildSelection()
	bindings := []binding{
		{keys: "space", help: "mark: mark or unmark the selected message and its identical copies", handler: v.list.toggleMark},
		v.newMoveBinding("R", replayPreset, selection),
		v.newMoveBinding("P", parkPreset, selection),
	}
	bindings = append(bindings, v.repairBindings(selection)...)
	if len(v.list.listMarkedRows()) > 0 {
		bindings = append(bindings, binding{keys: "U", help: "unmark all", isHidden: true, handler: func() { clear(v.list.isMarked) }})
	} else if v.where != "" {
		selection = messageSelection{description: "all messages of this group", where: v.where, lacksOrigin: selection.lacksOrigin}
	}
	for _, moveBinding := range v.moveBindings(selection) {
		moveBinding.isHidden = true
		bindings = append(bindings, moveBinding)
	}
	return bindings
}

func (v *peekView) render(width, height int) []string {
	rows := v.list.rows
	if !v.hasSucceeded() || len(rows) == 0 {
		return v.renderStatus(width)
	}
	lines := append([]string{v.renderListTitle(width)}, v.renderStaleWarning()...)
	if !v.isDetailExpanded {
		lines = append(lines, v.list.renderRows(width, height*2/5)...)
	}
	selected := rows[v.list.cursor.index]
	title := fmt.Sprintf("Message %d of %d", v.list.cursor.index+1, len(rows))
	if v.list.isMarked[selected.Fingerprint] {
		title += ", marked"
	}
	lines = append(lines, renderTitle(title, width))
	return append(lines, v.detail.renderLines(indentLines(wrapStyledLines(selected.formatDetail(), width-1)), height-len(lines))...)
}

func (v *peekView) renderListTitle(width int) string {
	prefix, suffix := boldStyle.Render("Messages in "), ""
	if v.hasMoreMessages() {
		suffix += faintStyle.Render(fmt.Sprintf(" the first %d (m: more)", len(v.list.rows)))
	}
	if markedCount := len(v.list.listMarkedRows()); markedCount > 0 {
		suffix += warningStyle.Bold(true).Render(" " + text.FormatCount(markedCount) + " marked")
	}
	nameWidth := max(width-ansi.StringWidth(prefix+suffix)-dividerPaddingWidth, minNameWidth)
	return renderDivider(prefix+renderQueueName(v.key.Name, nameWidth)+suffix, width)
}
