package tui

import (
	"slices"

	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/internal/text"
)

func newTextInput(value string) textinput.Model {
	input := textinput.New()
	input.Prompt = ""
	input.Cursor.SetMode(cursor.CursorStatic)
	input.SetValue(text.EscapeControlChars(value))
	return input
}

// isNavigationKey reports whether msg goes to the key bindings even while a text input has the focus.
func isNavigationKey(msg tea.KeyMsg) bool {
	return slices.Contains([]tea.KeyType{tea.KeyEnter, tea.KeyEsc, tea.KeyUp, tea.KeyDown}, msg.Type)
}

// handleKey passes msg to the current view's text input, or else to the first binding that matches.
func (m *model) handleKey(msg tea.KeyMsg) {
	// On a slow connection, one read can contain several key presses. Pasted text is not split.
	if msg.Type == tea.KeyRunes && len(msg.Runes) > 1 && !msg.Paste {
		for _, r := range msg.Runes {
			m.handleKey(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune{r}})
		}
		return
	}
	// Esc and the next key are parsed as Alt+key if they arrive in one read.
	if msg.Alt {
		m.handleKey(tea.KeyMsg{Type: tea.KeyEsc})
		msg.Alt = false
	}
	handler, hasInput := m.currentView().(textInputHandler)
	if hasInput && msg.Type != tea.KeyCtrlC && handler.handleTextInput(msg) {
		return
	}
	for _, b := range m.activeBindings() {
		if b.matchesKey(msg) {
			b.handler()
			return
		}
	}
}

// activeBindings returns the current view's bindings and the global ones, in order of precedence.
func (m *model) activeBindings() []binding {
	current := m.currentView()
	bindings := current.keyBindings()
	modal, canBeModal := current.(modalView)
	if canBeModal && modal.isModal() {
		return append(bindings, binding{keys: "ctrl+c", help: "quit", isHidden: true, handler: m.requestQuit})
	}
	isNested := len(m.views) > 1
	_, isTimeline := current.(*timelineView)
	if m.player != nil {
		bindings = append(m.player.keyBindings(), bindings...)
	} else if !isTimeline {
		bindings = append(bindings, binding{keys: "L", help: "log: show the audit timeline, with undo", isHidden: isNested, handler: m.openTimeline})
	}
	if len(m.tasks) > 0 {
		isIdle := len(m.runningTasks()) == 0
		bindings = append(bindings, binding{keys: "J", help: "jobs: list the jobs started in this TUI", isHidden: isIdle, handler: m.openTaskPicker})
	}
	bindings = append(bindings, binding{keys: "?", help: "help", handler: m.toggleHelp})
	if isNested {
		bindings = append(bindings, binding{keys: "esc", help: "back", handler: m.popView})
	}
	bindings = append(bindings, binding{keys: "q ctrl+c", help: "quit", isHidden: isNested, handler: m.requestQuit})
	return slices.DeleteFunc(bindings, func(b binding) bool { return b.isAction && !m.state.allowsActions() })
}

func (m *model) openTimeline() {
	m.loadEvents()
	m.pushView(&timelineView{viewContext: m.viewContext()})
}

func (m *model) toggleHelp() {
	if _, isOpen := m.currentView().(*helpView); isOpen {
		m.popView()
		return
	}
	m.pushView(newHelpView(m.activeBindings()))
}

// requestQuit asks for confirmation if a task is changing the broker. A second request quits without it.
func (m *model) requestQuit() {
	_, isConfirming := m.currentView().(*confirmView)
	if isConfirming || !slices.ContainsFunc(m.tasks, (*task).isApplying) {
		m.stopTasksAndQuit()
		return
	}
	m.pushView(&confirmView{navigator: m, prompt: "A job is still running. Stop it and quit?", onConfirm: m.stopTasksAndQuit})
}

// stopTasksAndQuit cancels the running tasks. Update quits when all of them have finished.
func (m *model) stopTasksAndQuit() {
	m.isQuitting = true
	for _, t := range m.runningTasks() {
		t.wasInterrupted = t.isApplying()
		t.requestStop()
	}
}
