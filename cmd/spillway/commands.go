package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/demo"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/runbooks"
)

// The IDs of the command groups in the help.
const (
	diagnosisGroup = "diagnosis"
	actionGroup    = "action"
	setupGroup     = "setup"
)

// parentCommands has the commands that only contain subcommands.
var parentCommands = map[string]*cobra.Command{
	"capacity": {Short: "Calculate the capacity for a burst, a drain, consumers or shards", GroupID: diagnosisGroup},
	"audit":    {Short: "Query and verify the audit log", GroupID: setupGroup},
	"context":  {Short: "Add, list and select broker contexts", GroupID: setupGroup},
	"runbook":  {Short: "Run, check and list runbooks", GroupID: actionGroup},
}

func (c *console) newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "spillway",
		Short: "Diagnose RabbitMQ backlogs, and act on them safely",
		Long: `Spillway reads a broker's message rates, classifies each backlog as slow, stalled or a surge, and
gives the cause. It runs actions with safety guards and writes an audit log.
On a terminal, run it with no command to open the TUI.

Exit codes: 0 done, 1 error, 2 usage error, 3 a check found a problem, 4 refused (nothing was changed),
5 started and did not finish.`,
		Example: indentLines("spillway demo\nspillway diagnose --url amqp://oncall@mq.example.com/shop\nspillway replay orders.dlq --dry-run"),
		Version: resolveVersion(), SilenceErrors: true, SilenceUsage: true, DisableAutoGenTag: true,
		Args: rejectUnknownCommand,
	}
	root.AddGroup(
		&cobra.Group{ID: diagnosisGroup, Title: "Diagnosis:"},
		&cobra.Group{ID: actionGroup, Title: "Actions:"},
		&cobra.Group{ID: setupGroup, Title: "Audit and setup:"},
	)
	flags := root.PersistentFlags()
	flags.SortFlags = false
	flags.StringVar(&c.connection.URL, "url", "", "the broker URL, amqp://user:password@host/vhost; separate nodes with commas ($SPILLWAY_URL)")
	flags.StringVar(&c.connection.API, "api", "", "the management API URL; by default port 15672 of the same host ($SPILLWAY_API)")
	flags.StringVarP(&c.connection.Vhost, "vhost", "V", "", "the vhost; by default the vhost in the URL")
	flags.StringVar(&c.connection.Context, "context", "", "the name of a context in the config ($SPILLWAY_CONTEXT)")
	flags.StringVar(&c.connection.Config, "config", "", "the config file ($SPILLWAY_CONFIG)")
	flags.StringVarP(&c.format, "output", "o", "text", "text or json")
	flags.BoolVar(&c.isDebug, "debug", false, "log HTTP requests, connections, retries and ignored errors to stderr")
	registerCompletion(root, "context", c.completeContexts)
	root.SetFlagErrorFunc(explainFlagError)

	watch := newWatchOperation(c)
	c.tuiOperations = []*operation.Operation{watch, demo.NewOperation(c.canShowTUI)}
	for _, op := range slices.Concat(c.tuiOperations, commands.ListOperations(), runbooks.ListOperations()) {
		c.addOperation(root, op)
	}
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		if !c.canShowTUI {
			return cmd.Help()
		}
		return c.runCall(cmd.Context(), watch.NewCall())
	}
	root.AddCommand(&cobra.Command{Use: "purge", Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return errors.New("there is no purge command, because a purge cannot be undone; " +
			"to save the messages and then remove them, run `spillway archive QUEUE --file F --remove`")
	}})
	root.AddCommand(newManualCommand(root))
	return root
}

func indentLines(lines string) string { return "  " + strings.ReplaceAll(lines, "\n", "\n  ") }

// rejectUnknownCommand validates the arguments of a command that takes only subcommands.
func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			names = append(names, sub.Name())
		}
	}
	return fmt.Errorf("`%s` has no command %q; %s", cmd.CommandPath(), args[0], text.SuggestName(args[0], names, ""))
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if missing, ok := errors.AsType[*pflag.NotExistError](err); ok {
		if missing.GetSpecifiedName() == "force" {
			return errors.New("there is no --force; to override the guard that a refusal names, use --allow GUARD")
		}
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
		return fmt.Errorf("%w; %s", err, text.SuggestName("--"+missing.GetSpecifiedName(), names, ""))
	}
	return err
}

// addOperation adds a command for op under root. The command shares the flag values of a call of op.
func (c *console) addOperation(root *cobra.Command, op *operation.Operation) {
	call, parent, use := op.NewCall(), root, op.Use
	if group, _, nested := strings.Cut(op.Name(), " "); nested {
		parent, use = findOrAddParent(root, group), strings.TrimPrefix(use, group+" ")
	}
	cmd := &cobra.Command{Use: use, Short: op.Summary, Long: strings.TrimSpace(op.Summary + ".\n\n" + op.Help), Example: indentLines(op.Example),
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.HasSubCommands() {
				return rejectUnknownCommand(cmd, args)
			}
			if err := call.SetArguments(args); err != nil {
				return err
			}
			return c.runCall(cmd.Context(), call)
		}}
	if len(op.Formats) > 0 {
		cmd.Long += "\n\n--output also takes " + strings.Join(op.Formats, ", ") + "."
	}
	if parent == root {
		cmd.GroupID = selectHelpGroup(op)
	}
	cmd.Flags().SortFlags = false
	call.Flags.VisitAll(func(f *pflag.Flag) {
		if !op.IsArgument(f.Name) {
			cmd.Flags().AddFlag(f)
		}
	})
	c.addCompletions(cmd, call)
	parent.AddCommand(cmd)
}

// runCall runs call and prints its result.
func (c *console) runCall(ctx context.Context, call *operation.Call) error {
	formats := append([]string{"text", "table", "json"}, call.Formats...)
	c.format = strings.Replace(strings.ToLower(c.format), "markdown", "md", 1)
	if !slices.Contains(formats, c.format) {
		return fmt.Errorf("--output of %s must be one of %s", call.Name(), strings.Join(slices.Delete(formats, 1, 2), ", "))
	}
	c.hasStarted = true
	c.env = c.newEnv()
	flushDebugLog := c.startDebugLog(call.Operation)
	result, err := call.Run(ctx, c.env)
	flushDebugLog()
	if result != nil {
		c.printResult(result)
	}
	if err == nil {
		err = c.writeErr
	}
	return err
}

// findOrAddParent returns the subcommand of root called name. It creates a missing one from parentCommands.
func findOrAddParent(root *cobra.Command, name string) *cobra.Command {
	for _, cmd := range root.Commands() {
		if cmd.Name() == name {
			return cmd
		}
	}
	parent := &cobra.Command{Use: name, Short: parentCommands[name].Short, GroupID: parentCommands[name].GroupID, Args: rejectUnknownCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			debuglog.IgnoreError("print usage", cmd.Usage())
			return fmt.Errorf("`spillway %s` needs a subcommand; add one from the list above", name)
		}}
	root.AddCommand(parent)
	return parent
}

func selectHelpGroup(op *operation.Operation) string {
	switch {
	case op.IsAction:
		return actionGroup
	case op.Name() == "doctor" || op.Name() == "jobs":
		return setupGroup
	}
	return diagnosisGroup
}
