// Package tui is the terminal user interface. Its views display verdicts and start operations; they contain no broker logic.
//
// All state is read and written on Bubble Tea's event loop. Background goroutines report to it with the types in messages.go.
package tui

import (
	"context"
	"errors"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
)

// maxFramesPerSecond limits the output on a slow terminal connection.
const maxFramesPerSecond = 30

// Options selects the broker or the recording that the TUI displays.
type Options struct {
	Env          *app.Env
	MonitorFlags diagnosis.MonitorFlags
	Incident     string
	// Recording, if set, is played instead of polling a broker. Monitor classifies its snapshots.
	Recording diagnosis.SnapshotSequence
	Monitor   *diagnosis.Monitor
	// Start is the index of the first snapshot of Recording to display.
	Start int
	// ShowsClock makes the player display the time of the snapshot instead of the elapsed time.
	ShowsClock bool
	// Hint is displayed above the queue list.
	Hint string
}

// Run displays the TUI until the user quits or ctx ends. It stops the running jobs, waits for them and prints their results.
func Run(ctx context.Context, options Options) error {
	ctx, cancel := context.WithCancelCause(ctx)
	m := newModel(ctx, options)
	defer m.printInterruptedResults(options.Env.Notify)
	defer m.goroutines.Wait()
	defer cancel(errors.New("stopped because the TUI was closed"))
	if m.player == nil {
		// The password prompt must run before the terminal switches to raw mode.
		if _, err := m.env.ResolveEnvironment(ctx); err != nil {
			return err
		}
		m.env.AskPassword, m.env.IsTerminalInUse = nil, true
		// Notify may be called on the event loop, where a synchronous send would deadlock.
		m.env.Notify = func(line string) { go m.send(noticeMsg{line}) }
	}
	program := tea.NewProgram(m, tea.WithAltScreen(), tea.WithoutSignalHandler(), tea.WithFPS(maxFramesPerSecond))
	m.send = program.Send
	defer context.AfterFunc(ctx, program.Quit)()
	_, err := program.Run()
	return errors.Join(m.fatalErr, err)
}
