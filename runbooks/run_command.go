package runbooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

type runRequest struct {
	operation.ActionFlags
	runbook, resume string
	assignments     []string
}

func (r *runRequest) Bind(f *pflag.FlagSet) {
	operation.TextFlag(f, &r.runbook, "runbook", "FILE", "a built-in runbook's name, or a file")
	operation.ListFlag(f, &r.assignments, "set", "KEY=VALUE", "a parameter; may be repeated")
	operation.TextFlag(f, &r.resume, "resume", "ID", "continue an interrupted run")
	r.ActionFlags.Bind(f)
}

func (r *runRequest) ValidateFlags() error {
	for _, set := range r.assignments {
		if !strings.Contains(set, "=") {
			return fmt.Errorf("--set takes key=value, and %q has no =", redactURLPasswords(set))
		}
	}
	switch {
	case r.runbook == "" && r.resume == "":
		return errors.New("RUNBOOK is missing; `spillway runbook list` lists the built-in runbooks")
	case r.resume != "" && (r.DryRun || r.SavedPlan != nil):
		return errors.New("--resume uses the options of the original run; remove --dry-run and --plan")
	}
	return nil
}

func parseAssignments(assignments []string) map[string]string {
	params := map[string]string{}
	for _, set := range assignments {
		key, value, _ := strings.Cut(set, "=")
		params[key] = value
	}
	return params
}

// loadRun creates the state of a new run, or loads the run to resume. The state's parameters are not yet merged with --set.
func (r *runRequest) loadRun(env *app.Env, dir string) (*runState, *Runbook, error) {
	if r.resume == "" {
		book, err := r.loadRunbook()
		if err != nil {
			return nil, nil, err
		}
		params := parseAssignments(r.assignments)
		if r.SavedPlan != nil {
			params = parseAssignments(r.SavedPlan.Request["set"])
		}
		id := audit.NewID()
		return &runState{Version: stateVersion, ID: id, Name: book.Name, Text: string(book.file.Text), Params: params,
			Incident: cmp.Or(r.Incident, env.IncidentID(), id), Reason: r.Reason, Allow: r.Allow, Approved: r.SavedPlan, Finished: map[string]*StepResult{}}, book, nil
	}
	s, err := loadState(dir, r.resume)
	if err != nil {
		return nil, nil, err
	}
	s.Reason = cmp.Or(r.Reason, s.Reason)
	s.Allow = append(s.Allow, r.Allow...)
	book, err := Read(s.Name, strings.NewReader(s.Text))
	if err != nil {
		return nil, nil, err
	}
	return s, book, book.checkNesting("", acceptVersion1Params)
}

func (r *runRequest) loadRunbook() (*Runbook, error) {
	if r.SavedPlan != nil {
		return loadApprovedRunbook(r.runbook, r.SavedPlan.Digest)
	}
	return Load(r.runbook)
}

// mergeParams returns the stored parameters with their secrets taken from --set.
func (r *runRequest) mergeParams(s *runState, book *Runbook) (map[string]string, error) {
	given := parseAssignments(r.assignments)
	changedName := book.findChangedParam(s.Params, given)
	if changedName != "" && r.SavedPlan != nil {
		return nil, &action.RefusalError{Guard: action.GuardSavedPlan, Text: fmt.Sprintf("--set %s differs from the plan; omit it, or save a new plan", changedName)}
	}
	if changedName != "" {
		return nil, app.UsageError{Err: fmt.Errorf("run %s started with a different value of %s; remove --set, or start a new run", s.ID, changedName)}
	}
	params := map[string]string{}
	maps.Copy(params, s.Params)
	maps.Copy(params, given)
	return params, checkSecretsGiven(params)
}

// checkApproved compares plan with the saved plan, except for --set, which mergeParams compares.
func (r *runRequest) checkApproved(plan *action.Plan) error {
	if r.SavedPlan == nil {
		return nil
	}
	for key, values := range plan.Request {
		if key != "set" && !slices.Equal(values, r.SavedPlan.Request[key]) {
			return &action.RefusalError{Guard: action.GuardSavedPlan, Text: r.SavedPlanMismatch()}
		}
	}
	if r.SavedPlan.Digest != plan.Digest {
		return &action.RefusalError{Guard: action.GuardSavedPlan, Text: "the runbook has changed since the plan was saved; save a new plan"}
	}
	return nil
}

// redactPlan removes the secrets from the --set flags of a run's plan, which may be nil.
func (b *Runbook) redactPlan(plan *action.Plan) {
	if plan == nil || plan.Request["set"] == nil {
		return
	}
	redacted := b.redactAssignments(plan.Request["set"])
	for i, assignment := range plan.Request["set"] {
		printed := text.ShellJoin("--set", endpoint.HidePasswords(assignment))
		plan.Command = strings.Replace(plan.Command, printed, text.ShellJoin("--set", redacted[i]), 1)
	}
	plan.Request["set"] = redacted
}

func (r *runRequest) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	state, book, err := r.loadRun(env.Env, environment.Log.Dir)
	if err != nil {
		return nil, err
	}
	given, err := r.mergeParams(state, book)
	if err != nil {
		return nil, err
	}
	params, err := book.bindParams(given)
	if err != nil {
		return nil, app.UsageError{Err: err}
	}
	plan := env.NewPlan(environment, "")
	plan.Digest, plan.Steps = computeDigest(book.file.Text), map[string]*action.Plan{}
	if err := r.checkApproved(&plan); err != nil {
		return nil, err
	}
	secrets := newRedactor(book, given)
	state.Params, state.Reason = book.redactParams(given), secrets.redactText(state.Reason)
	book.redactPlan(&plan)
	book.redactPlan(state.Approved)
	if notify := environment.Operator.Notify; notify != nil {
		environment.Operator.Notify = func(line string) { notify(secrets.redactText(line)) }
	}
	if err := r.bindToCluster(ctx, state, environment); err != nil {
		return nil, err
	}
	stepEnv := *env
	stepEnv.Emit = func(operation.Result) {}
	run := &runner{
		runState: state, Environment: environment, env: &stepEnv, opts: r.Options, secrets: secrets, plans: plan.Steps,
		earlierActions: map[string][]*audit.Event{},
		paramPolicy:    version1ParamPolicy(r.resume != "" || r.SavedPlan != nil),
		result: &Result{ID: state.ID, Runbook: state.Name, Incident: state.Incident, Status: audit.Done, Steps: []*StepResult{},
			secretFlags: formatSecretFlags(state.Params)},
	}
	if !r.DryRun {
		release, err := run.startRun(r.resume != "")
		if err != nil {
			return nil, err
		}
		defer release()
	}
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.Timeout, errors.New("the run exceeded its --timeout of "+text.FormatDuration(r.Timeout)))
		defer cancel()
	}
	err = run.runSteps(ctx, book.steps, newScope(params, 0), "")
	err = run.setFinalStatus(ctx, err)
	if err == nil && r.SavePlan != "" {
		plan.Summary, plan.Cluster, plan.Vhost = "run the runbook "+state.Name, state.Cluster, state.Vhost
		err = plan.Save(r.SavePlan, environment.Identity)
	}
	return run.result, err
}

// bindToCluster stores the cluster and vhost in state. It refuses to resume a run on a different cluster or vhost.
func (r *runRequest) bindToCluster(ctx context.Context, state *runState, environment *action.Environment) error {
	// A runbook may have no step that needs the broker, so only the steps report an unreachable broker.
	overview, err := environment.Client.FetchOverview(ctx)
	debuglog.IgnoreError("fetch cluster name", err)
	isOtherCluster := state.Cluster != "" && overview.Cluster != "" && state.Cluster != overview.Cluster
	if r.resume != "" && (isOtherCluster || state.Vhost != environment.Client.Vhost) {
		reason := fmt.Sprintf("run %s started on cluster %s, vhost %s; connect to that cluster and vhost", state.ID, state.Cluster, state.Vhost)
		return &action.RefusalError{Guard: action.GuardSameCluster, Text: reason}
	}
	state.Cluster, state.Vhost = cmp.Or(state.Cluster, overview.Cluster), environment.Client.Vhost
	return nil
}
