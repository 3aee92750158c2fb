package tui

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/muesli/termenv"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
)

const (
	// idleTickInterval matches the resolution of the data age in the header.
	idleTickInterval = time.Second
	// activeTickInterval is used while a progress bar or a recording is displayed.
	activeTickInterval = 250 * time.Millisecond

	// The terminal size, in cells, that is assumed until the terminal reports one.
	defaultWidth, defaultHeight = 80, 24
	// The smallest terminal size, in cells, that fits the header, a view and the footer.
	minWidth, minHeight = 40, 10
)

// model is the root Bubble Tea model. It owns the view stack and routes messages.
type model struct {
	ctx context.Context
	// send delivers a message to the event loop. It must not be called on the event loop.
	send       func(tea.Msg)
	goroutines sync.WaitGroup
	// writeClipboard writes an OSC 52 sequence to the terminal.
	writeClipboard func(string)

	env          *app.Env
	monitorFlags diagnosis.MonitorFlags
	state        sharedState
	poller       *poller // nil during playback
	player       *player // nil unless a recording is played
	tasks        []*task

	width, height int
	views         []view
	hint, notice  string
	noticeShownAt time.Time

	isQuitting bool
	// fatalErr ends the program: the initial broker returned an error that a retry cannot resolve.
	fatalErr error
}

func newModel(ctx context.Context, options Options) *model {
	m := &model{ctx: ctx, env: options.Env, monitorFlags: options.MonitorFlags, hint: options.Hint, width: defaultWidth, height: defaultHeight}
	m.state = sharedState{incident: options.Incident, isPlayback: options.Recording != nil, showsAllVhosts: options.MonitorFlags.AllVhosts}
	m.writeClipboard = termenv.Copy
	m.views = []view{newOverviewView(m.viewContext())}
	if options.Recording != nil {
		m.player = newPlayer(options.Recording, options.Monitor, options.Start, &m.state.frame)
		m.player.showsClock = options.ShowsClock
	}
	return m
}

func (m *model) viewContext() viewContext { return viewContext{m, &m.state} }

// Init implements tea.Model.
func (m *model) Init() tea.Cmd {
	if m.player == nil {
		m.startPoller(m.env)
		m.loadEvents()
	}
	return m.scheduleTick()
}

func (m *model) scheduleTick() tea.Cmd {
	interval := idleTickInterval
	if m.player != nil || len(m.runningTasks()) > 0 {
		interval = activeTickInterval
	}
	return tea.Tick(interval, func(time.Time) tea.Msg { return tickMsg{} })
}

// Update implements tea.Model.
func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	m.dispatchMessage(msg)
	if current, isRefreshing := m.currentView().(refreshingView); isRefreshing {
		current.refreshData()
	}
	if m.fatalErr != nil || m.isQuitting && len(m.runningTasks()) == 0 {
		return m, tea.Quit
	}
	if _, isTick := msg.(tickMsg); isTick {
		return m, m.scheduleTick()
	}
	return m, nil
}

func (m *model) dispatchMessage(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		if msg.Width > 0 && msg.Height > 0 {
			m.width, m.height = msg.Width, msg.Height
		}
	case tea.KeyMsg:
		m.handleKey(msg)
	case tickMsg:
		m.handleTick()
	case noticeMsg:
		m.showNotice(msg.line)
	case pollerMsg:
		m.handlePollerMsg(msg)
	case taskMsg:
		m.handleTaskMsg(msg)
	case focusQueueMsg:
		if m.poller != nil {
			m.poller.requestFocus(msg.key)
		}
	case reloadEventsMsg:
		m.loadEvents()
	case eventsLoadedMsg:
		m.setEvents(msg.events)
	case openVhostPickerMsg:
		m.openVhostPicker()
	case vhostsLoadedMsg:
		m.populateVhostPicker(msg)
	case openContextPickerMsg:
		m.openContextPicker()
	}
}

func (m *model) handleTick() {
	if m.player != nil {
		m.player.advanceClock()
	}
	for _, t := range m.tasks {
		t.updateProgress()
	}
}

func (m *model) currentView() view { return m.views[len(m.views)-1] }

func (m *model) pushView(v view) { m.views = append(m.views, v) }

// popView closes the current view, unless it is the root view.
func (m *model) popView() { m.views = m.views[:max(1, len(m.views)-1)] }

func (m *model) showNotice(line string) { m.notice, m.noticeShownAt = line, time.Now() }

func (m *model) copyCommand(command string) {
	m.writeClipboard(command)
	m.showNotice("Copied: " + command)
}

// View implements tea.Model.
func (m *model) View() string {
	if m.width < minWidth || m.height < minHeight {
		return fitWidth("Terminal too small; resize it to 80×24.", m.width)
	}
	header := m.renderHeader()
	footer := append(m.renderJobBars(), renderFooter(m.activeBindings(), m.width))
	bodyHeight := m.height - len(header) - len(footer)
	lines := slices.Concat(header, fitHeight(m.currentView().render(m.width, bodyHeight), bodyHeight), footer)
	for i := range lines {
		lines[i] = strings.TrimRight(fitWidth(lines[i], m.width), " ")
	}
	return strings.Join(lines, "\n")
}
