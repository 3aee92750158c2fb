package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// completionTimeout bounds the time for which a shell completion blocks the prompt.
const completionTimeout = 2 * time.Second

func registerCompletion(cmd *cobra.Command, flagName string, complete cobra.CompletionFunc) {
	debuglog.IgnoreError("register flag completion", cmd.RegisterFlagCompletionFunc(flagName, complete))
}

// addCompletions registers a completion for each argument and flag, selected by the type of its value.
func (c *console) addCompletions(cmd *cobra.Command, call *operation.Call) {
	selectCompletion := func(f *pflag.Flag) cobra.CompletionFunc {
		switch kind := f.Value.Type(); {
		case kind == operation.QueueKind:
			return c.completeQueues
		case kind == "GUARD":
			var names []string
			for _, g := range action.Guards {
				if g.IsOverridable {
					names = append(names, g.Name)
				}
			}
			return cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
		case strings.Contains(kind, "|"):
			return cobra.FixedCompletions(strings.Split(kind, "|"), cobra.ShellCompDirectiveNoFileComp)
		case f.Name == "to-context" || call.Name() == "context use":
			return c.completeContexts
		case kind == "FILE":
			return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
		}
		return cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { registerCompletion(cmd, f.Name, selectCompletion(f)) })
	cmd.ValidArgsFunction = func(cmd *cobra.Command, given []string, prefix string) ([]string, cobra.ShellCompDirective) {
		args := call.ListArguments()
		if len(args) == 0 || len(given) >= len(args) && !args[len(args)-1].IsRepeatable {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return selectCompletion(call.Flags.Lookup(args[min(len(given), len(args)-1)].Key))(cmd, given, prefix)
	}
}

// completeQueues returns no names and prints no error if the broker does not respond within completionTimeout.
func (c *console) completeQueues(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	env := app.NewEnv(c.connection)
	defer env.Close()
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		debuglog.IgnoreError("resolve the broker for completion", err)
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	queues, err := environment.Client.ListQueueDepths(ctx, environment.Client.Vhost)
	debuglog.IgnoreError("list queues for completion", err)
	for _, q := range queues {
		if strings.HasPrefix(q.Name, prefix) && text.EscapeControlChars(q.Name) == q.Name {
			names = append(names, q.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (c *console) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	cfg, err := app.NewEnv(c.connection).LoadConfig()
	if err != nil {
		debuglog.IgnoreError("load the config for completion", err)
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return cfg.ContextNames(), cobra.ShellCompDirectiveNoFileComp
}
