// Package app builds the dependencies of an operation: the config, broker clients, the audit log and the user identity.
package app

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// ConnectionFlags is the flags that select a broker. A flag overrides an environment variable, which overrides the config.
type ConnectionFlags struct {
	URL, API, Vhost, Context, Config string
	// StateDirectory replaces the default state directory. IgnoreUserConfig disables environment variables and the default config.
	// The demo sets both.
	StateDirectory   string
	IgnoreUserConfig bool
}

// Result is the output of an operation. It marshals to the JSON that scripts read.
type Result interface{ Print(io.Writer) }

// Env holds the dependencies of an operation. Copies of an Env share one broker client and one config.
type Env struct {
	action.Operator
	// Emit prints one result of an operation that streams results, such as diagnose --follow.
	Emit func(Result)
	// AskPassword is nil if there is no terminal.
	AskPassword func(ctx context.Context, prompt string) (string, error)
	// IsTerminalInUse is set while the TUI is open, so that token_command cannot prompt.
	IsTerminalInUse bool
	// RegisterRedactor, if set, receives for each broker address a function that removes its secrets from a string.
	RegisterRedactor func(redact func(string) string)
	// Link associates audit records with a runbook step, or with the action that they undo.
	Link struct {
		Run, Step, Undoes string
		Approved          *action.Plan // the step's part of a saved plan
	}

	// AllowsMissingConfig is set by a command that creates the config file.
	AllowsMissingConfig bool

	hooks        *hookList
	tokenSources *tokenSourceList
	*connectionState
}

type connectionState struct {
	ConnectionFlags
	mu              sync.Mutex
	config          *config.Config
	environment     *action.Environment
	selected        config.Context // the context of environment before it inherited protections
	isSelectedInTUI bool           // the context was selected in the TUI, which overrides environment variables
}

// NewEnv returns an Env that connects on first use. The caller must call Close.
func NewEnv(c ConnectionFlags) *Env {
	return &Env{hooks: &hookList{}, tokenSources: &tokenSourceList{}, connectionState: &connectionState{ConnectionFlags: c}}
}

// WithContext returns a copy of e for the named context of the same config. It overrides the environment variables that select a broker.
func (e *Env) WithContext(name string) *Env {
	cfg, err := e.LoadConfig()
	debuglog.IgnoreError("load config", err) // the new Env loads it again, and returns the error
	other := e.withFlags(ConnectionFlags{Context: name, Config: e.Config, StateDirectory: e.StateDirectory, IgnoreUserConfig: e.IgnoreUserConfig})
	other.config, other.isSelectedInTUI = cfg, true
	return other
}

func (e *Env) withFlags(c ConnectionFlags) *Env {
	other := *e
	other.connectionState = &connectionState{ConnectionFlags: c}
	return &other
}

// WithVhost returns a copy of e for another vhost of the same broker. It reuses the credentials.
func (e *Env) WithVhost(ctx context.Context, vhost string) (*Env, error) {
	environment, err := e.ResolveEnvironment(ctx)
	if err != nil || environment.Client.Vhost == vhost {
		return new(*e), err
	}
	environment.Client = environment.Client.WithVhost(vhost)
	err = e.applyProtections(ctx, environment, e.selected)
	if err != nil {
		return nil, err
	}
	environment.ClassifierOptions.Restrictions = newRestrictionsLookup(environment.Config, environment.Context)
	other := e.withFlags(e.ConnectionFlags)
	other.selected = e.selected
	other.Vhost, other.config, other.environment, other.isSelectedInTUI = vhost, e.config, environment, e.isSelectedInTUI
	return other, nil
}

// LookupVariable returns an environment variable, or "" if IgnoreUserConfig is set.
func (e *Env) LookupVariable(name string) string {
	if e.IgnoreUserConfig {
		return ""
	}
	return os.Getenv(name)
}

// Notifyf formats a line and passes it to Notify, if that is set.
func (e *Env) Notifyf(format string, args ...any) {
	if e.Notify != nil {
		e.Notify(fmt.Sprintf(format, args...))
	}
}

// LoadConfig reads the config file on the first call, and returns the cached config afterwards.
func (e *Env) LoadConfig() (*config.Config, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.loadConfigLocked()
}

func (e *Env) loadConfigLocked() (_ *config.Config, err error) {
	if e.config == nil && e.IgnoreUserConfig && e.Config == "" {
		e.config = &config.Config{}
	} else if e.config == nil {
		// The file of --config must exist: otherwise a typo in the path would disable its protections.
		e.config, err = config.Load(cmp.Or(e.Config, e.LookupVariable("SPILLWAY_CONFIG")), e.Config != "" && !e.AllowsMissingConfig)
	}
	return e.config, err
}

// IncidentID returns the incident ID in SPILLWAY_INCIDENT, or "".
func (e *Env) IncidentID() string { return e.LookupVariable("SPILLWAY_INCIDENT") }
