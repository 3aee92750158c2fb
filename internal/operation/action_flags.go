package operation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// ActionFlags is the flags that every action takes.
type ActionFlags struct {
	action.Options
	planFile  string
	deviation string // how the flags differ from the saved plan's
}

// ExecutionFlagNames lists the flags that control how an action runs, not what it changes. A saved plan omits them.
var ExecutionFlagNames = []string{"dry-run", "yes", "reason", "incident", "approved-by", "save-plan", "plan", "timeout"}

// Bind adds the action flags to f.
func (a *ActionFlags) Bind(f *pflag.FlagSet) {
	f.BoolVar(&a.DryRun, "dry-run", false, "show the plan, and change nothing")
	f.BoolVarP(&a.Yes, "yes", "y", false, "skip the confirmation prompt; does not override any guard")
	TextFlag(f, &a.Reason, "reason", "TEXT", "the reason for the action, for the audit log")
	TextFlag(f, &a.Incident, "incident", "ID", "the incident ID, for the audit log")
	TextFlag(f, &a.ApprovedBy, "approved-by", "NAME", "the person who approved the action")
	TextFlag(f, &a.SavePlan, "save-plan", "FILE", "with --dry-run, save the plan for approval")
	TextFlag(f, &a.planFile, "plan", "FILE", "apply a saved plan; refuse anything that it does not include")
	DurationFlag(f, &a.Timeout, "timeout", "stop cleanly after this duration")
	guards := &ListValue{TypeName: "GUARD", Target: &a.Allow, SplitsOnComma: true, ValidateItem: action.ValidateOverridableGuard}
	f.Var(guards, "allow", "override a guard by name; repeatable")
}

// collectPlanFlags returns the flag values that a plan stores: all except ExecutionFlagNames, with no passwords in URLs.
func (c *Call) collectPlanFlags() map[string][]string {
	flags := map[string][]string{}
	for _, key := range c.ListKeys() {
		if slices.Contains(ExecutionFlagNames, key) {
			continue
		}
		for _, value := range c.Values(key) {
			if strings.HasSuffix(key, "-url") || strings.HasSuffix(key, "-api") {
				value = endpoint.HidePasswords(value)
			}
			flags[key] = append(flags[key], value)
		}
	}
	return flags
}

// ApplySavedPlanFlags loads the plan of --plan, and copies its value for each flag that c does not set.
// If c sets a flag to a different value, Deviation describes the difference.
func (a *ActionFlags) ApplySavedPlanFlags(c *Call) (err error) {
	if a.SavePlan != "" && !a.DryRun {
		return app.NewUsageError("--save-plan needs --dry-run, so that saving a plan never applies it; add --dry-run")
	}
	if a.planFile == "" {
		return nil
	}
	a.SavedPlan, err = action.LoadPlan(a.planFile)
	if err != nil {
		return err
	}
	if a.SavedPlan.Action != c.Name() {
		message := fmt.Sprintf("%s is a plan to %s; run `spillway %s --plan` with it", a.planFile, a.SavedPlan.Action, a.SavedPlan.Action)
		return &action.RefusalError{Guard: action.GuardSavedPlan, Text: message}
	}
	explicitFlags := c.collectPlanFlags()
	a.deviation = c.describeDeviation(explicitFlags, a.SavedPlan.Request)
	for key, values := range a.SavedPlan.Request {
		if explicitFlags[key] != nil {
			continue
		}
		for _, value := range values {
			if err := c.Set(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// describeDeviation describes the first of explicitFlags whose values differ from savedFlags. It returns "" if there is none.
func (c *Call) describeDeviation(explicitFlags, savedFlags map[string][]string) string {
	for _, key := range slices.Sorted(maps.Keys(explicitFlags)) {
		// --limit can only reduce the number of messages, because the count in the plan still applies.
		if key != "limit" && !slices.Equal(explicitFlags[key], savedFlags[key]) {
			return fmt.Sprintf("%s is %q here and %q in the plan; omit it, or save a new plan",
				c.FormatKey(key), strings.Join(explicitFlags[key], ","), strings.Join(savedFlags[key], ","))
		}
	}
	return ""
}

// ExecuteAction plans, confirms, applies and audits change. lock is the kind of lock to hold on queue.
func (a *ActionFlags) ExecuteAction(ctx context.Context, env *Invocation, queue, lock string, change action.Change) (Result, error) {
	if a.SavedPlan == nil && env.Link.Approved != nil {
		// The job lowers Approved.Messages in place, and the runbook's state must keep the original.
		a.SavedPlan = new(*env.Link.Approved)
	}
	job, ctx, err := env.NewJob(ctx, queue, lock, a.Options)
	if err != nil {
		return nil, err
	}
	defer job.Close()
	err = env.ProtectDestination(ctx, job, change)
	if err != nil {
		return nil, err
	}
	if a.deviation != "" {
		job.Plan.RecordGuard(action.GuardSavedPlan, a.deviation)
	}
	outcome, err := job.Execute(ctx, change)
	if outcome == nil {
		return nil, err
	}
	return outcome, err
}

// SavedPlanMismatch describes how the flags differ from those of the saved plan. It returns "" if they match.
func (a *ActionFlags) SavedPlanMismatch() string { return a.deviation }
