package tui

import (
	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/internal/operation"
)

// view is one screen, with its own state and key bindings.
type view interface {
	// keyBindings returns the bindings that apply in the view's current state.
	keyBindings() []binding
	// render returns at most height lines.
	render(width, height int) []string
}

// textInputHandler is a view that has a text input.
type textInputHandler interface {
	// handleTextInput reports whether the input consumed the key.
	handleTextInput(tea.KeyMsg) bool
}

// modalView is a view that can disable the global key bindings, except ctrl+c.
type modalView interface {
	isModal() bool
}

// refreshingView is a view whose data depends on background tasks.
type refreshingView interface {
	// refreshData is called after each message while the view is the current one.
	refreshData()
}

// navigator is what a view can request from the root model. Its methods must be called on the event loop.
type navigator interface {
	pushView(view)
	popView()
	showNotice(line string)
	// copyCommand sends a shell command line to the terminal's clipboard.
	copyCommand(command string)
	// startTask runs call in the background.
	startTask(kind taskKind, vhost string, call *operation.Call) *task
	// dispatchMessage handles one of the request messages in messages.go synchronously.
	dispatchMessage(tea.Msg)
}

// viewContext is the dependencies of a view. Views only read state.
type viewContext struct {
	navigator
	state *sharedState
}
