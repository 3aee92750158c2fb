package tui

import (
	"cmp"
	"slices"
	"time"

	"github.com/charmbracelet/lipgloss"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxTimeOnlyAge is the age above which an event is displayed with its date, because the time alone could be ambiguous.
	maxTimeOnlyAge = 20 * time.Hour

	// Sizes in terminal cells.
	eventDetailHeight = 6
	eventTimeWidth    = 13
	eventStatusWidth  = 12
	eventLabelWidth   = 11
)

// irreversibleActions are the audit log's action names that have no undo. "rewrite" is an automatic republish.
var irreversibleActions = []string{"replay", "kick", "rewrite", "republish"}

// timelineView lists the audit log's events, newest first.
type timelineView struct {
	viewContext
	cursor listCursor
}

func (v *timelineView) eventAt(row int) *audit.Event {
	return v.state.events[len(v.state.events)-1-row]
}

// preserveSelection moves the cursor to the selected event's row in newEvents. Call it before the events are replaced.
func (v *timelineView) preserveSelection(newEvents []*audit.Event) {
	if v.cursor.index >= len(v.state.events) {
		return
	}
	selected := v.eventAt(v.cursor.index)
	index := slices.IndexFunc(newEvents, func(event *audit.Event) bool {
		return event.Time.Equal(selected.Time) && event.ID == selected.ID && event.Queue == selected.Queue
	})
	if index >= 0 {
		v.cursor.index = len(newEvents) - 1 - index
	}
}

func canUndo(event *audit.Event) bool {
	wasApplied := event.Type == audit.ActionEvent && event.Status != audit.Refused
	return wasApplied && event.Undoes == "" && event.UndoneBy == "" && !slices.Contains(irreversibleActions, event.Action)
}

func (v *timelineView) openNoteForm() {
	call, err := parseCall([]string{"audit", "note", "--incident", v.state.incident})
	if err != nil {
		v.showNotice(err.Error())
		return
	}
	v.pushView(newFormView(v.viewContext, v.state.vhost, "Add a note", call, []string{"text", "incident"}))
}

func (v *timelineView) keyBindings() []binding {
	eventCount := len(v.state.events)
	bindings := append(v.cursor.cursorBindings(eventCount, nil), binding{keys: "n", help: "note: add a note to the audit log", handler: v.openNoteForm})
	if eventCount == 0 {
		return bindings
	}
	event := v.eventAt(min(v.cursor.index, eventCount-1))
	if event.Type == audit.ActionEvent {
		bindings = slices.Insert(bindings, 0, binding{keys: "enter", help: "details: show the plan and the result",
			handler: func() { v.openCommand(v.state.vhost, []string{"audit", "show", event.ID}) }})
	}
	if canUndo(event) {
		bindings = append(bindings, binding{keys: "u", help: "undo: show the plan that reverses this action", isAction: true,
			handler: func() { v.openCommand(event.Vhost, []string{"undo", event.ID}) }})
	}
	return bindings
}

func (v *timelineView) render(width, height int) []string {
	lines := []string{renderTitle("Audit timeline", width)}
	if len(v.state.events) == 0 {
		return append(lines, "", faintStyle.Render("  The audit log is empty."))
	}
	lines = append(lines, faintStyle.Render("  "+fitWidth("UTC", eventTimeWidth)+fitWidth("STATUS", eventStatusWidth)+"SUMMARY"))
	from, to := v.cursor.scrollToSelection(len(v.state.events), height-len(lines)-eventDetailHeight)
	for row := from; row < to; row++ {
		lines = append(lines, renderEventRow(v.eventAt(row), row == v.cursor.index, width))
	}
	return append(fitHeight(lines, min(height-eventDetailHeight, len(lines)+1)), renderEventDetail(v.eventAt(v.cursor.index), width)...)
}

func renderEventRow(event *audit.Event, isSelected bool, width int) string {
	timestamp := event.Time.UTC().Format(time.TimeOnly)
	if time.Since(event.Time) > maxTimeOnlyAge {
		timestamp = event.Time.UTC().Format("Jan _2 15:04")
	}
	summary := event.Summary
	if event.Type == string(audit.Verdict) {
		summary = event.Queue + ": " + summary
	}
	summary = fitWidth(text.EscapeControlChars(summary), width-pointerWidth-eventTimeWidth-eventStatusWidth-1)
	if isSelected {
		summary = selectedStyle.Render(summary)
	} else if event.Type == audit.ActionEvent {
		summary = boldStyle.Render(summary)
	}
	status := text.EscapeControlChars(cmp.Or(event.Status, event.Type))
	return renderPointer(isSelected) + fitWidth(timestamp, eventTimeWidth) + selectStatusStyle(status).Render(fitWidth(status, eventStatusWidth)) + summary
}

func renderEventDetail(event *audit.Event, width int) []string {
	lines := []string{renderDivider(faintStyle.Render(text.EscapeControlChars(cmp.Or(event.ID, event.Queue, event.Type))), width)}
	addRow := func(label, value string) {
		if value != "" {
			lines = append(lines, wrapText(faintStyle.Render(fitWidth(" "+label, eventLabelWidth)), value, width)...)
		}
	}
	if event.Result == "" {
		addRow("Summary", event.Summary)
	}
	addRow("Actor", event.Name())
	addRow("Reason", event.Reason)
	addRow("Result", event.Result)
	addRow("Undone by", event.UndoneBy)
	return lines
}

// selectStatusStyle returns the style for the status of an action, or for the state of a verdict.
func selectStatusStyle(status string) lipgloss.Style {
	switch status {
	case audit.Done:
		return successStyle
	case audit.Stopped, audit.Refused:
		return warningStyle
	case audit.Interrupted:
		return errorStyle
	}
	return selectStateStyle(diagnose.State(status))
}
