package tui

import (
	"cmp"
	"context"
	"errors"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
)

// poller fetches and classifies the snapshots of one broker on a background goroutine.
type poller struct {
	env      *app.Env
	flags    diagnosis.MonitorFlags
	incident string
	// isInitial is set for the broker that the TUI was started with.
	isInitial     bool
	send          func(tea.Msg)
	cancel        context.CancelFunc
	focusRequests chan diagnose.Key
}

// startPoller starts polling the broker of env, and stops the previous poller.
func (m *model) startPoller(env *app.Env) {
	if m.poller != nil {
		m.poller.cancel()
	}
	ctx, cancel := context.WithCancel(m.ctx)
	p := &poller{
		env: env, flags: m.monitorFlags, incident: cmp.Or(m.state.incident, env.IncidentID()), isInitial: m.poller == nil,
		send: m.send, cancel: cancel, focusRequests: make(chan diagnose.Key, 1),
	}
	m.env, m.poller = env, p
	// Actions stay disabled until the context's protections are known.
	m.state.brokerState = brokerState{connectionInfo: connectionInfo{isReadOnly: true}}
	m.goroutines.Go(func() { p.runPollLoop(ctx) })
}

func (m *model) handlePollerMsg(msg pollerMsg) {
	if msg.poller != m.poller {
		return
	}
	switch event := msg.event.(type) {
	case connectedEvent:
		m.state.connectionInfo = event.connection
	case frameEvent:
		m.state.frame, m.state.pollErr = event.frame, event.err
		m.state.fetchedAt = time.Now().Add(-event.frame.snapshot.Late)
	case pollFailedEvent:
		if event.isFatal {
			m.fatalErr = event.err
		} else {
			m.state.pollErr = event.err
		}
	case noticeMsg:
		m.showNotice(event.line)
	}
}

func (p *poller) sendEvent(event any) { p.send(pollerMsg{p, event}) }

// requestFocus requests an immediate poll of a queue's history and consumers. It drops the request if another one is pending.
func (p *poller) requestFocus(key diagnose.Key) {
	select {
	case p.focusRequests <- key:
	default:
	}
}

func (p *poller) runPollLoop(ctx context.Context) {
	environment, err := p.env.ResolveEnvironment(ctx)
	if err != nil {
		p.sendEvent(pollFailedEvent{err: err})
		return
	}
	monitor, err := p.flags.NewMonitor(ctx, p.env)
	if err != nil {
		p.sendEvent(pollFailedEvent{err: err})
		return
	}
	settings := environment.Context
	p.sendEvent(connectedEvent{connectionInfo{
		contextName: settings.Name, vhost: environment.Client.Vhost,
		isReadOnly: bool(settings.ReadOnly), isProtected: bool(settings.Protected), requiresReason: bool(settings.RequireReason),
	}})
	changes := diagnosis.ChangeTracker{}
	for ctx.Err() == nil {
		p.pollOnce(ctx, environment, monitor, changes)
		select {
		case <-ctx.Done():
		case <-time.After(monitor.NextDelay()):
		case key := <-p.focusRequests:
			monitor.Observer.SetFocus(key)
		}
	}
}

func (p *poller) pollOnce(ctx context.Context, environment *action.Environment, monitor *diagnosis.Monitor, changes diagnosis.ChangeTracker) {
	snapshot, err := monitor.Poll(ctx)
	if ctx.Err() != nil {
		return
	}
	if snapshot == nil {
		// A retry cannot resolve a wrong password or vhost name.
		p.sendEvent(pollFailedEvent{err: err, isFatal: p.isInitial && !errors.Is(err, brokererr.ErrUnreachable)})
		return
	}
	f := classifySnapshot(monitor, snapshot)
	p.sendEvent(frameEvent{f, err})
	if err := logVerdictChanges(environment, p.incident, f, changes); err != nil {
		p.sendEvent(noticeMsg{err.Error()})
	}
}
