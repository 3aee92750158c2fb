// Package setup implements the commands that configure and check access to a broker: context and doctor.
package setup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// The operations that edit and list the contexts in the config.
var (
	ContextAddOperation = &operation.Operation{Use: "context add NAME", Summary: "Save a broker connection as a named context",
		Help: `Saves --url and --api, with the flags below, in the config. The first context becomes the current one.
A COMMAND is split at spaces. For an argument that contains a space, edit the config.`,
		Example: "spillway context add prod --url amqps://oncall@mq.example.com/shop --password-command 'pass show mq/prod' --protected",
		New:     func() operation.Request { return &contextAddRequest{} }}
	ContextUseOperation = &operation.Operation{Use: "context use NAME", Summary: "Set the current context", Example: "spillway context use prod",
		New: func() operation.Request { return &contextUseRequest{} }}
	ContextListOperation = &operation.Operation{Use: "context list", Summary: "List the contexts", Example: "spillway context list",
		New: func() operation.Request { return &contextListRequest{} }}
)

type contextAddRequest struct {
	config.Context
	name                                        string
	passwordCommand, tokenCommand, auditCommand string
	maxRate                                     *float64
}

func (r *contextAddRequest) Bind(f *pflag.FlagSet) {
	operation.TextFlag(f, &r.name, "name", "NAME", "the name of the context")
	operation.TextFlag(f, &r.passwordCommand, "password-command", "COMMAND", "a command that prints the password")
	operation.TextFlag(f, &r.tokenCommand, "token-command", "COMMAND", "a command that prints a bearer token")
	operation.TextFlag(f, &r.CAFile, "ca-file", "FILE", "the CA that signed the broker's certificate")
	operation.TextFlag(f, &r.CertFile, "cert-file", "FILE", "a client certificate")
	operation.TextFlag(f, &r.KeyFile, "key-file", "FILE", "the private key of the client certificate")
	operation.TextFlag(f, &r.TLSServerName, "tls-server-name", "HOST", "the name in the broker's certificate, if it differs from the URL")
	operation.ListFlag(f, (*[]string)(&r.Prometheus), "prometheus", "URL", "a node's Prometheus endpoint; repeat for each node")
	operation.TextFlag(f, &r.auditCommand, "audit-command", "COMMAND", "a command that receives each audit record on stdin")
	f.BoolVar((*bool)(&r.ReadOnly), "read-only", false, "refuse every action")
	f.BoolVar((*bool)(&r.Protected), "protected", false, "require the queue name at the prompt, and --approved-by with --yes")
	f.BoolVar((*bool)(&r.RequireReason), "require-reason", false, "refuse an action without --reason")
	operation.RateFlag(f, &r.maxRate, "max-rate", "the maximum rate of any move, in messages per second")
}

func (r *contextAddRequest) ValidateFlags() error {
	if strings.TrimSpace(r.name) == "" || text.EscapeControlChars(r.name) != r.name {
		return errors.New("the context name is empty or has control characters; use printable characters")
	}
	return nil
}

func (r *contextAddRequest) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	env.AllowsMissingConfig = true
	c := r.Context
	c.URL, c.API = app.SplitURLs(env.URL), app.SplitURLs(env.API)
	if len(c.URL)+len(c.API) == 0 {
		return nil, app.NewUsageError("the broker address is missing; give --url, or only --api for a context that reads statistics")
	}
	address, err := endpoint.ParseAddress(c.URL, c.API)
	if err != nil {
		return nil, app.UsageError{Err: err}
	}
	if env.Vhost != "" && env.Vhost != address.Vhost {
		return nil, app.NewUsageError("--vhost differs from the vhost in --url; put the vhost in the URL, as in amqp://user@host/vhost")
	}
	c.PasswordCommand, c.TokenCommand, c.AuditCommand = strings.Fields(r.passwordCommand), strings.Fields(r.tokenCommand), strings.Fields(r.auditCommand)
	if r.maxRate != nil {
		c.MaxRate = config.Rate(*r.maxRate)
	}
	err = makePathsAbsolute(&c)
	if err != nil {
		return nil, err
	}
	cfg, err := env.LoadConfig()
	if err == nil {
		err = cfg.AddContext(r.name, c)
	}
	if err != nil {
		return nil, err
	}
	urls := env.URL + " " + env.API
	if endpoint.HidePasswords(urls) != urls {
		env.Notifyf("The password is stored in the config file, which only you can read. To avoid storing it, use --password-command.")
	}
	return operation.NewMessageResult("Saved %s in %s. Test it with `%s`.", r.name, cfg.Path, text.ShellJoin("spillway", "doctor", "--context", r.name)), nil
}

// makePathsAbsolute resolves the file and program paths of c against the working directory.
// A relative path in the config would be resolved against the directory of the config file instead.
func makePathsAbsolute(c *config.Context) error {
	paths := []*string{&c.CAFile, &c.CertFile, &c.KeyFile}
	for _, command := range []config.Command{c.PasswordCommand, c.TokenCommand, c.AuditCommand} {
		if len(command) > 0 && filepath.Base(command[0]) != command[0] {
			paths = append(paths, &command[0])
		}
	}
	for _, path := range paths {
		if *path == "" || strings.HasPrefix(*path, "~/") {
			continue
		}
		absolutePath, err := filepath.Abs(*path)
		if err != nil {
			return fmt.Errorf("cannot resolve %q: %w; give an absolute path", *path, err)
		}
		*path = absolutePath
	}
	return nil
}

type contextUseRequest struct{ name string }

func (r *contextUseRequest) Bind(f *pflag.FlagSet) {
	operation.TextFlag(f, &r.name, "name", "NAME", "the context")
}

func (r *contextUseRequest) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	cfg, err := env.LoadConfig()
	if err == nil {
		err = cfg.UseContext(r.name)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"SPILLWAY_CONTEXT", "SPILLWAY_URL", "SPILLWAY_API"} {
		if env.LookupVariable(name) != "" {
			env.Notifyf("%s is set in this shell, and overrides the config; unset it.", name)
		}
	}
	return operation.NewMessageResult("%s is now the current context.", r.name), nil
}
