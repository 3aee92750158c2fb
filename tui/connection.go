package tui

import (
	"cmp"
	"context"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

func (m *model) openVhostPicker() {
	env := m.env
	picker := &pickerView{navigator: m, title: "Switch vhost", placeholder: "Loading vhosts…"}
	m.pushView(picker)
	m.goroutines.Go(func() {
		vhosts, err := listVhostOptions(m.ctx, env)
		m.send(vhostsLoadedMsg{picker, vhosts, err})
	})
}

func listVhostOptions(ctx context.Context, env *app.Env) ([]vhostOption, error) {
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	names, err := environment.Client.ListVhosts(ctx)
	if err != nil {
		return nil, err
	}
	var options []vhostOption
	for _, name := range names {
		vhostEnv, err := env.WithVhost(ctx, name)
		if err != nil {
			debuglog.IgnoreError("resolve vhost "+name, err)
			continue
		}
		options = append(options, vhostOption{name, vhostEnv})
	}
	return options, nil
}

func (m *model) populateVhostPicker(msg vhostsLoadedMsg) {
	if msg.err != nil {
		msg.picker.placeholder = msg.err.Error()
	}
	for _, vhost := range msg.vhosts {
		msg.picker.items = append(msg.picker.items, pickerItem{name: vhost.name, onSelect: func() { m.switchConnection(vhost.env) }})
	}
}

func (m *model) openContextPicker() {
	config, err := m.env.LoadConfig()
	if err != nil {
		m.showNotice(err.Error())
		return
	}
	picker := &pickerView{navigator: m, title: "Switch context", placeholder: "The config file has no contexts. Add one with `spillway context add`."}
	for _, name := range config.ContextNames() {
		protections := cmp.Or(setup.ListProtections(config.Contexts[name]), "no protections")
		picker.items = append(picker.items, pickerItem{name, protections, func() { m.switchConnection(m.env.WithContext(name)) }})
	}
	m.pushView(picker)
}

// switchConnection closes all views and displays the broker and vhost of env.
func (m *model) switchConnection(env *app.Env) {
	// The queue selection and the Prometheus source were given for the previous broker and may not apply to this one.
	m.monitorFlags.AllVhosts, m.monitorFlags.Patterns, m.monitorFlags.Prometheus = false, nil, nil
	m.monitorFlags.Excludes = nil
	m.state.showsAllVhosts = false
	m.views = []view{newOverviewView(m.viewContext())}
	m.startPoller(env)
}
