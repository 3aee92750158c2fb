package operation

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// Invocation is a running call, with its own copy of the environment.
type Invocation struct {
	*app.Env
	Call *Call
}

// NewPlan returns a plan with the action name, flags and command line of the running call.
func (e *Invocation) NewPlan(environment *action.Environment, queue string) action.Plan {
	return action.Plan{Action: e.Call.Name(), Queue: queue, Request: e.Call.collectPlanFlags(), Command: e.Call.FormatCommand(environment)}
}

// FormatCommand returns the call as a shell command line that selects the broker and vhost of environment. It has no execution flags or passwords.
func (c *Call) FormatCommand(environment *action.Environment) string {
	return diagnose.FormatCommandLine(c.buildRedactedArgv(), environment.ClassifierOptions.Flags(environment.Client.Vhost))
}

// NewJob returns a job for the running call, and the context that the job cancels. The caller must close the job.
func (e *Invocation) NewJob(ctx context.Context, queue, lock string, opts action.Options) (*action.Job, context.Context, error) {
	environment, err := e.ResolveEnvironment(ctx)
	if err != nil {
		return nil, nil, err
	}
	opts.Undoes, opts.Run, opts.Step = e.Link.Undoes, e.Link.Run, e.Link.Step
	opts.Reason = environment.Client.Redact(endpoint.HidePasswords(opts.Reason))
	opts.Incident = cmp.Or(opts.Incident, e.IncidentID())
	job, ctx := environment.NewJob(ctx, e.NewPlan(environment, queue), lock, opts)
	environment.Client.Tokens.WatchExpiry(ctx, func(cause error) { job.Stop(cause.Error()) })
	return job, ctx, nil
}

// PropagateFlags copies the flags in keys from c to inner. It skips a flag that inner does not define or has already set,
// except --allow, whose values are appended.
func (c *Call) PropagateFlags(inner *Call, keys ...string) (err error) {
	for _, key := range keys {
		if inner.Flags.Lookup(key) == nil || inner.Values(key) != nil && key != "allow" {
			continue
		}
		for _, v := range c.Values(key) {
			err = errors.Join(err, inner.Set(key, v))
		}
	}
	return err
}

// PropagateConsent copies --dry-run to inner if it is true, and otherwise --yes and --approved-by.
func (e *Invocation) PropagateConsent(inner *Call) error {
	if slices.Contains(e.Call.Values("dry-run"), "true") {
		return inner.Set("dry-run", "true") // overrides the inner call's own value
	}
	return e.Call.PropagateFlags(inner, "yes", "approved-by")
}
