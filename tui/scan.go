package tui

import (
	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// scanBarWidth is in terminal cells.
const scanBarWidth = 20

// queueScan is the part that inspectView and peekView share. A scan starts only when the user requests it.
type queueScan struct {
	viewContext
	key  diagnose.Key
	task *task
	// lastAction is the most recent action on the queue that the view has processed, or nil.
	lastAction *task
	// isStale is set if an action may have moved some of the scanned messages.
	isStale bool
}

func (s *queueScan) startScan(command string, flags ...string) {
	s.lastAction, s.isStale = s.state.lastActions[s.key], false
	call, err := parseCall(diagnose.BuildArgv(command, []string{s.key.Name}, flags...))
	if err != nil {
		s.task = &task{isDone: true, err: err}
		return
	}
	s.task = s.startTask(scanTask, s.key.Vhost, call)
}

func (s *queueScan) hasSucceeded() bool { return s.task.isDone && s.task.err == nil }

// takeFinishedAction returns an action on the queue that has finished since the scan or the previous call, or nil.
func (s *queueScan) takeFinishedAction() *task {
	finished := s.state.lastActions[s.key]
	if finished == s.lastAction {
		return nil
	}
	s.lastAction = finished
	return finished
}

func (s *queueScan) renderStaleWarning() []string {
	if !s.isStale {
		return nil
	}
	return []string{warningStyle.Render("  An action has run since this scan. Press i to scan again.")}
}

// renderStatus returns the view of a scan that is running, has failed or has found no messages.
func (s *queueScan) renderStatus(width int) []string {
	lines := []string{renderTitle("Messages in "+s.key.Name, width), ""}
	switch {
	case !s.task.isDone:
		return append(lines, "  "+renderBar(s.task.progressRatio, scanBarWidth)+" "+faintStyle.Render(text.EscapeControlChars(s.task.formatStatus())))
	case s.task.err != nil:
		return append(lines, wrapText("  ", s.task.err.Error(), width, errorStyle)...)
	}
	return append(lines, renderNoMessages())
}

func renderNoMessages() string { return faintStyle.Render("  No messages found.") }

// backBinding returns a binding that stops the scan and closes the view.
func (s *queueScan) backBinding() binding {
	return binding{keys: "esc", help: "back", isHidden: true, handler: func() {
		if !s.task.isDone {
			s.task.requestStop()
		}
		s.popView()
	}}
}

func (s *queueScan) newMoveBinding(keys string, preset actionPreset, selection messageSelection) binding {
	return binding{keys: keys, help: preset.name + ": " + selection.description, isAction: true, handler: func() { s.openPresetForm(s.key, preset, selection) }}
}

// moveBindings returns the bindings that replay, park and archive selection.
func (s *queueScan) moveBindings(selection messageSelection) []binding {
	return []binding{
		s.newMoveBinding("r", replayPreset, selection),
		s.newMoveBinding("p", parkPreset, selection),
		s.newMoveBinding("a", archivePreset, selection),
	}
}

// repairBindings returns the bindings that edit and quarantine selection. The footer omits quarantine for a queue that only stores messages.
func (s *queueScan) repairBindings(selection messageSelection) []binding {
	quarantine := s.newMoveBinding("X", quarantinePreset, selection)
	verdict := s.state.queues[s.key].Verdict
	quarantine.isHidden = verdict != nil && verdict.State == diagnose.Parked
	return []binding{quarantine, s.newMoveBinding("E", editPreset, selection)}
}
