package app

import (
	"cmp"
	"os"
	"os/user"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Identity returns the OS user, the host name and the actor for audit records.
func (e *Env) Identity() audit.Identity {
	identity := audit.Identity{OSUser: cmp.Or(os.Getenv("USER"), "unknown")}
	account, err := user.Current()
	debuglog.IgnoreError("look up OS user", err)
	if err == nil {
		identity.OSUser = account.Username
	}
	hostname, err := os.Hostname()
	debuglog.IgnoreError("read host name", err)
	identity.Machine = hostname
	identity.Actor = cmp.Or(strings.TrimSpace(os.Getenv("SPILLWAY_ACTOR")), identity.OSUser)
	identity.ActorClaimed = identity.Actor != identity.OSUser
	return identity
}

// OpenLog returns the audit log. It needs no broker, and runs no password command.
func (e *Env) OpenLog() (*audit.Log, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.environment != nil {
		return e.openContextLog(e.environment.Context)
	}
	selected, err := e.SelectContext()
	if err != nil {
		return nil, err
	}
	return e.openContextLog(inheritAuditCommands(e.config, selected, e.Vhost))
}

// ResolveStateDirectory returns StateDirectory if it is set, otherwise the default state directory.
func (e *Env) ResolveStateDirectory() (string, error) {
	if e.StateDirectory != "" {
		return e.StateDirectory, nil
	}
	return config.StateDirectory()
}

func (e *Env) openContextLog(c config.Context) (*audit.Log, error) {
	directory, err := e.ResolveStateDirectory()
	log := &audit.Log{Dir: directory}
	for _, command := range c.AuditCommands() {
		log.Hooks = append(log.Hooks, &audit.Hook{Command: command, Warn: func(line string) { e.Notifyf("%s", line) }})
	}
	e.hooks.mu.Lock()
	defer e.hooks.mu.Unlock()
	e.hooks.items = append(e.hooks.items, log.Hooks...)
	return log, err
}

// hookList has the audit hooks of an Env and of every Env that is derived from it.
type hookList struct {
	mu    sync.Mutex
	items []*audit.Hook
}

// Close waits for the audit commands that were started through e or a derived Env, so that their failures are reported.
// audit.Hook.Wait bounds the wait for each command. Close also kills a token_command that is still running.
func (e *Env) Close() {
	e.tokenSources.closeAll()
	e.hooks.mu.Lock()
	hooks := e.hooks.items
	e.hooks.items = nil
	e.hooks.mu.Unlock()
	for _, hook := range hooks {
		hook.Wait()
	}
}
