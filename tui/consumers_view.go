package tui

import (
	"slices"

	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/text"
)

// Sizes in terminal cells.
const (
	maxConnectionNameWidth = 60
	consumerColumnGap      = 2
	consumerDetailHeight   = 4
)

// consumerHeadings are the headings of the cells that diagnosis.FormatConsumerRow returns.
var consumerHeadings = []string{"CONNECTION", "PREFETCH", "UNACKED", "ACK RATE", "IDLE", "STATUS"}

// consumersView lists the consumers of one queue, worst first.
type consumersView struct {
	viewContext
	key    diagnose.Key
	cursor listCursor
	// selectedConnection keeps the cursor on one connection when the order changes. While it is "", the cursor keeps its row.
	selectedConnection string

	// consumers is cached for snapshot.
	snapshot  *diagnose.Snapshot
	consumers []diagnose.ConsumerStatus
}

func (c viewContext) openConsumers(key diagnose.Key) {
	c.dispatchMessage(focusQueueMsg{key})
	c.pushView(&consumersView{viewContext: c, key: key})
}

// listConsumers returns the consumers of a queue in the last snapshot, worst first.
func (s *sharedState) listConsumers(key diagnose.Key) []diagnose.ConsumerStatus {
	observation := s.queues[key]
	if observation.Verdict == nil {
		return nil
	}
	return diagnose.ListConsumerStatuses(observation.Queue, observation.Verdict, s.snapshot.At)
}

// formatAddress returns the broker's name for the connection of consumer, or "" if it is not reported.
func formatAddress(consumer diagnose.ConsumerStatus) string {
	if consumer.Connection == nil {
		return ""
	}
	return *consumer.Connection
}

func (v *consumersView) refreshData() {
	if v.snapshot == v.state.snapshot {
		return
	}
	v.snapshot, v.consumers = v.state.snapshot, v.state.listConsumers(v.key)
	v.cursor.index = max(0, min(v.cursor.index, len(v.consumers)-1))
	isSelected := func(consumer diagnose.ConsumerStatus) bool { return formatAddress(consumer) == v.selectedConnection }
	// A connection can have several consumers, so the cursor moves only if its row has another connection.
	index := slices.IndexFunc(v.consumers, isSelected)
	if v.selectedConnection != "" && index >= 0 && !isSelected(v.consumers[v.cursor.index]) {
		v.cursor.index = index
	}
}

func (v *consumersView) pinSelection() {
	v.selectedConnection = formatAddress(v.consumers[v.cursor.index])
}

func (v *consumersView) keyBindings() []binding {
	if len(v.consumers) == 0 {
		return nil
	}
	return append(v.cursor.cursorBindings(len(v.consumers), v.pinSelection),
		binding{keys: "K ctrl+k", help: "kick: close the connection of the selected consumer", isAction: true, handler: v.kickSelected})
}

// kickSelected selects the connection by its address, because replicas can share a client name.
func (v *consumersView) kickSelected() {
	address := formatAddress(v.consumers[v.cursor.index])
	if address == "" {
		v.showNotice("The broker reports no connection for this consumer: it uses AMQP 1.0, or connected in the last 10 s.")
		return
	}
	v.openCommand(v.key.Vhost, diagnose.BuildArgv("kick", []string{v.key.Name}, "--connection", address))
}

func (v *consumersView) render(width, height int) []string {
	observation := v.state.queues[v.key]
	if observation.Verdict == nil {
		return renderMissingQueue(v.key, width)
	}
	lines := append(v.state.renderSummary(observation.Verdict, width), renderTitle("Consumers, worst first", width))
	if len(v.consumers) == 0 {
		return append(lines, renderNoConsumers(observation.Queue))
	}
	from, to := v.cursor.scrollToSelection(len(v.consumers), height-len(lines)-consumerDetailHeight-1)
	lines = append(lines, renderConsumerTable(v.consumers[from:to], v.cursor.index-from, width)...)
	selected := v.consumers[v.cursor.index]
	position := text.FormatCount(v.cursor.index+1) + " of " + text.FormatCount(len(v.consumers))
	return slices.Concat(lines, []string{renderDivider(faintStyle.Render(position), width)},
		wrapText(faintStyle.Render(" Name     "), selected.DisplayName, width), wrapText(faintStyle.Render(" Address  "), formatAddress(selected), width))
}

func renderNoConsumers(queue *diagnose.Queue) string {
	if queue.Consumers != nil && *queue.Consumers == 0 {
		return faintStyle.Render("  The queue has no consumers.")
	}
	return faintStyle.Render("  The broker has not reported the consumers' details.")
}

// renderConsumerTable returns a heading and one row for each of consumers. A negative selectedIndex selects none.
func renderConsumerTable(consumers []diagnose.ConsumerStatus, selectedIndex, width int) []string {
	rows := [][]string{consumerHeadings}
	for _, consumer := range consumers {
		rows = append(rows, diagnosis.FormatConsumerRow(consumer))
	}
	columnWidths := make([]int, len(consumerHeadings))
	for _, row := range rows {
		for column, cell := range row {
			columnWidths[column] = max(columnWidths[column], ansi.StringWidth(cell)+consumerColumnGap)
		}
	}
	nameWidth := width - pointerWidth - 1
	for _, columnWidth := range columnWidths[1:] {
		nameWidth -= columnWidth
	}
	nameWidth = max(min(nameWidth, maxConnectionNameWidth), minNameWidth)
	formatValues := func(row []string) (values string) {
		for column := 1; column < len(row); column++ {
			values += alignRight(row[column], columnWidths[column])
		}
		return values
	}
	lines := []string{faintStyle.Render(renderPointer(false) + fitWidth(consumerHeadings[0], nameWidth) + formatValues(consumerHeadings))}
	for index, row := range rows[1:] {
		values := formatValues(row)
		if consumers[index].IsKnownHung() {
			values = errorStyle.Render(values)
		}
		lines = append(lines, renderPointer(index == selectedIndex)+highlightIfSelected(fitName(row[0], nameWidth), index == selectedIndex)+values)
	}
	return lines
}
