package tui

import (
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/text"
)

// Column widths in terminal cells.
const (
	markWidth         = 2
	maxMessageIDWidth = 20
)

// messageRow is one scanned message.
type messageRow struct {
	messages.MessageSummary
	// formatDetail returns the escaped properties, headers and body.
	formatDetail func() []string
}

// messageList is the scanned messages, with the selection and the marks.
type messageList struct {
	rows   []messageRow
	cursor listCursor
	// isMarked is indexed by fingerprint. A filter cannot distinguish identical messages, so they are marked together.
	isMarked map[string]bool
}

// messageSelection is the messages that an action applies to.
type messageSelection struct {
	// description names the messages in the help view and in the form's title.
	description string
	where       string
	// limit is the number of messages, or 0 for all that match where.
	limit int
	// lacksOrigin is set if one of the messages is known to have no origin queue.
	lacksOrigin bool
}

func (l *messageList) toggleMark() {
	fingerprint := l.rows[l.cursor.index].Fingerprint
	l.isMarked[fingerprint] = !l.isMarked[fingerprint]
}

func (l *messageList) listMarkedRows() []messageRow {
	return slices.DeleteFunc(slices.Clone(l.rows), func(row messageRow) bool { return !l.isMarked[row.Fingerprint] })
}

// buildSelection returns the marked messages, or the selected one if none is marked. The list must not be empty.
func (l *messageList) buildSelection() messageSelection {
	rows := l.listMarkedRows()
	description := text.FormatPlural(len(rows), "marked message")
	if len(rows) == 0 {
		rows, description = []messageRow{l.rows[l.cursor.index]}, "the selected message"
	}
	var literals []string
	for _, row := range rows {
		literals = append(literals, strconv.Quote(row.Fingerprint))
	}
	slices.Sort(literals)
	return messageSelection{
		description: description,
		where:       "fingerprint in [" + strings.Join(slices.Compact(literals), ", ") + "]",
		limit:       len(rows),
		lacksOrigin: slices.ContainsFunc(rows, func(row messageRow) bool { return row.Origin == "" }),
	}
}

// removeSelection removes the rows of buildSelection.
func (l *messageList) removeSelection() {
	if len(l.listMarkedRows()) == 0 {
		l.rows = slices.Delete(l.rows, l.cursor.index, l.cursor.index+1)
	}
	l.rows = slices.DeleteFunc(l.rows, func(row messageRow) bool { return l.isMarked[row.Fingerprint] })
	l.cursor.index = max(0, min(l.cursor.index, len(l.rows)-1))
}

// renderRows returns the heading and the visible rows, in at most height lines.
func (l *messageList) renderRows(width, height int) []string {
	idHeading, idWidth := "", 0
	for _, row := range l.rows {
		if row.MessageID != "" {
			idHeading = "ID"
			idWidth = min(max(idWidth, len(row.MessageID), len(idHeading)), maxMessageIDWidth)
		}
	}
	numberWidth := len(strconv.Itoa(len(l.rows)))
	formatRow := func(number, id, body string) string {
		return fitWidth(alignRight(number, numberWidth)+"  "+fitName(id, idWidth)+"  "+text.EscapeControlChars(body), width-pointerWidth-markWidth-1)
	}
	lines := []string{fitWidth("", pointerWidth+markWidth) + faintStyle.Render(formatRow("#", idHeading, "BODY"))}
	from, to := l.cursor.scrollToSelection(len(l.rows), height-len(lines))
	for index := from; index < to; index++ {
		row, isSelected, mark := l.rows[index], index == l.cursor.index, ""
		if l.isMarked[row.Fingerprint] {
			mark = warningStyle.Bold(true).Render("✓")
		}
		cells := highlightIfSelected(formatRow(strconv.Itoa(index+1), row.MessageID, row.BodyPreview), isSelected)
		lines = append(lines, renderPointer(isSelected)+fitWidth(mark, markWidth)+cells)
	}
	return lines
}
