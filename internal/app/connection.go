package app

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/socks"
	"github.com/spillway-mq/spillway/internal/config"
)

var urlSeparatorPattern = regexp.MustCompile(`,\s*((?:amqp|http)s?://)`)

// SplitURLs splits a comma-separated list of node URLs. It does not split at a comma in a password.
func SplitURLs(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(urlSeparatorPattern.ReplaceAllString(s, "\n$1"), "\n")
}

// SelectContext returns the context that the flags, the environment variables and the config select, in that order of precedence.
func (e *Env) SelectContext() (config.Context, error) {
	cfg, err := e.loadConfigLocked()
	if err != nil {
		return config.Context{}, err
	}
	name := cmp.Or(e.Context, e.LookupVariable("SPILLWAY_CONTEXT"))
	amqp, api := cmp.Or(e.URL, e.LookupVariable("SPILLWAY_URL")), cmp.Or(e.API, e.LookupVariable("SPILLWAY_API"))
	switch {
	case e.isSelectedInTUI:
	case name != "" && amqp+api != "":
		return config.Context{}, NewUsageError(
			"both the context %q and a URL are set, by flag or by SPILLWAY_CONTEXT, SPILLWAY_URL or SPILLWAY_API; remove one", name)
	case amqp+api != "" || cmp.Or(name, cfg.Current) == "":
		return config.Context{URL: SplitURLs(amqp), API: SplitURLs(api)}, nil
	}
	return cfg.FindContext(cmp.Or(name, cfg.Current))
}

// ResolveEnvironment returns the broker client, the audit log and the user identity. Its Context has the protections of every context
// on that broker and vhost. An unreachable broker is not an error.
func (e *Env) ResolveEnvironment(ctx context.Context) (*action.Environment, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.environment == nil {
		environment, err := e.newEnvironment(ctx)
		if err != nil {
			return nil, err
		}
		e.environment = environment
	}
	environment := *e.environment
	environment.Operator = e.Operator
	return &environment, nil
}

func (e *Env) newEnvironment(ctx context.Context) (*action.Environment, error) {
	selected, err := e.SelectContext()
	if err != nil {
		return nil, err
	}
	client, err := e.NewClient(ctx, selected)
	if err != nil {
		return nil, err
	}
	defaultVhost := client.Vhost
	client.Vhost = cmp.Or(e.Vhost, defaultVhost)
	environment := &action.Environment{Client: client, Config: e.config, Identity: e.Identity()}
	environment.Identity.BrokerUser = client.User()
	environment.Identity.ActorClaimed = environment.Identity.ActorClaimed && environment.Identity.Actor != client.User()
	err = e.applyProtections(ctx, environment, selected)
	if err != nil {
		return nil, err
	}
	e.selected = selected
	environment.ClassifierOptions = diagnose.Options{Limits: NewLimitsLookup(e.config), Flags: e.newConnectionFlagFormatter(defaultVhost),
		Restrictions: newRestrictionsLookup(e.config, environment.Context)}
	return environment, nil
}

// applyProtections sets the Context and the Log of environment for the vhost of its Client.
func (e *Env) applyProtections(ctx context.Context, environment *action.Environment, selected config.Context) (err error) {
	environment.Context, err = e.resolveProtections(ctx, environment.Config, selected, environment.Client)
	if err != nil {
		return err
	}
	environment.Log, err = e.openContextLog(environment.Context)
	return err
}

// NewClient returns a client for c. A missing password is read from SPILLWAY_PASSWORD or from a prompt.
func (e *Env) NewClient(ctx context.Context, c config.Context) (*broker.Client, error) {
	resolveAddress := c.ResolveAddress
	if e.IsTerminalInUse {
		resolveAddress = c.ResolveAddressWithoutTerminal
	}
	address, err := resolveAddress(ctx)
	if err != nil {
		return nil, err
	}
	e.tokenSources.addSource(address.Tokens)
	if address.NeedsPassword() {
		password := e.LookupVariable("SPILLWAY_PASSWORD")
		if password == "" && e.AskPassword != nil {
			password, err = e.AskPassword(ctx, fmt.Sprintf("Password of %s at %s: ", address.User(), address.Host()))
			if err != nil {
				return nil, err
			}
		}
		if password == "" {
			return nil, fmt.Errorf("user %q has no password; set SPILLWAY_PASSWORD, or set password_command in the context", address.User())
		}
		address.SetPassword(password)
	}
	return e.newRedactedClient(address), nil
}

// newRedactedClient returns a client for address that uses the proxy of the environment, and registers its secrets for removal from the debug log.
func (e *Env) newRedactedClient(address endpoint.Address) *broker.Client {
	address.Proxy = socks.LookupProxy(e.LookupVariable)
	if e.RegisterRedactor != nil {
		e.RegisterRedactor(address.Redact)
	}
	return broker.NewClient(address)
}

// newConnectionFlagFormatter returns a function that lists the flags that a printed command needs to reach the same broker
// from the same shell. The flags never contain a password.
func (e *Env) newConnectionFlagFormatter(defaultVhost string) func(vhost string) []string {
	var flags []string
	for _, flag := range [][2]string{{"--config", e.Config}, {"--context", e.Context}, {"--url", e.URL}, {"--api", e.API}} {
		if flag[1] != "" && !e.IgnoreUserConfig {
			urls := SplitURLs(flag[1])
			for i := range urls {
				urls[i] = endpoint.HidePasswords(urls[i])
			}
			flags = append(flags, flag[0], strings.Join(urls, ","))
		}
	}
	return func(vhost string) []string {
		if vhost == defaultVhost {
			return flags
		}
		return append(flags[:len(flags):len(flags)], "--vhost", vhost)
	}
}

// ResolveRemoteEnvironment returns the environment of a second cluster: the context called name, or c if name is "".
func (e *Env) ResolveRemoteEnvironment(ctx context.Context, name string, c config.Context) (*action.Environment, error) {
	cfg, err := e.LoadConfig()
	if err == nil && name != "" {
		c, err = cfg.FindContext(name)
	}
	if err != nil {
		return nil, err
	}
	client, err := e.NewClient(ctx, c)
	return &action.Environment{Client: client, Context: c}, err
}
