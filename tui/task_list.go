package tui

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxRetainedTasks limits the job list. Above it, the oldest task is removed if it has finished.
const maxRetainedTasks = 30

func (m *model) startTask(kind taskKind, vhost string, call *operation.Call) *task {
	ctx, cancel := context.WithCancelCause(m.ctx)
	t := &task{kind: kind, title: formatCallTitle(call), vhost: vhost, call: call, cancel: cancel, answers: make(chan bool, 1), progressRatio: unknownProgress}
	if m.state.incident != "" && call.IsAction && call.Values("incident") == nil {
		// Every action has --incident, so Set is not expected to fail.
		debuglog.IgnoreError("set --incident", call.Set("incident", m.state.incident))
	}
	m.tasks = append(m.tasks, t)
	if len(m.tasks) > maxRetainedTasks && m.tasks[0].isDone {
		m.tasks = m.tasks[1:]
	}
	env := *m.env
	env.Operator = t.newOperator(m.send)
	m.goroutines.Go(func() {
		defer cancel(nil)
		m.send(taskMsg{t, t.runOperation(ctx, &env, m.send)})
	})
	return t
}

func (m *model) handleTaskMsg(msg taskMsg) {
	t := msg.task
	switch event := msg.event.(type) {
	case commandEvent:
		t.command = event.command
	case logLineEvent:
		t.appendLog(text.EscapeControlChars(event.line))
	case planEvent:
		t.appendPlan(event.lines)
	case questionEvent:
		t.question, t.answerInput = &event.question, newTextInput("")
		t.answerInput.Focus()
		if !m.isTaskVisible(t) {
			m.showNotice(t.title + " is waiting for confirmation. Press J to open it.")
		}
	case progressStartedEvent:
		t.job, t.meter = event.job, event.meter
		if t.hasApplyingJob() {
			m.loadEvents()
		}
	case progressEndedEvent:
		t.job, t.meter, t.progressText, t.progressRatio = nil, nil, "", unknownProgress
	case finishedEvent:
		m.finishTask(t, event)
	}
}

func (m *model) finishTask(t *task, event finishedEvent) {
	t.isDone, t.result, t.err, t.question = true, event.result, event.err, nil
	if t.kind == scanTask {
		// Only the view references the scanned messages, so closing it releases their memory.
		m.tasks = slices.DeleteFunc(m.tasks, func(other *task) bool { return other == t })
		if len(t.logLines) > 0 {
			m.showNotice(t.logLines[len(t.logLines)-1])
		}
		return
	}
	t.appendResult()
	m.loadEvents()
	if t.isApproved {
		m.state.recordAction(t)
	}
	if t.isApproved && !m.isTaskVisible(t) {
		m.showNotice(t.title + ": " + t.formatStatus())
	}
}

func (m *model) runningTasks() []*task {
	return slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return t.isDone })
}

func (m *model) isTaskVisible(t *task) bool {
	current, isTaskView := m.currentView().(*taskView)
	return isTaskView && current.task == t
}

func (m *model) openTask(t *task) { m.pushView(&taskView{m.viewContext(), t}) }

// openTaskPicker lists the tasks. If exactly one is running and it is not displayed, it opens that task instead.
func (m *model) openTaskPicker() {
	running := m.runningTasks()
	if len(running) == 1 && !m.isTaskVisible(running[0]) {
		m.openTask(running[0])
		return
	}
	picker := &pickerView{navigator: m, title: "Jobs started in this TUI"}
	for _, t := range slices.Backward(m.tasks) {
		picker.items = append(picker.items, pickerItem{t.title, t.formatStatus(), func() { m.openTask(t) }})
	}
	m.pushView(picker)
}

// printInterruptedResults prints the results of the actions that were running when the TUI was closed.
// It must be called after all task goroutines have returned.
func (m *model) printInterruptedResults(printLine func(string)) {
	for _, t := range m.tasks {
		if t.isApplying() || t.wasInterrupted {
			for _, line := range t.exitOutput {
				printLine(line)
			}
		}
	}
}
