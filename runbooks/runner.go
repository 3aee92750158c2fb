package runbooks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

type runner struct {
	*runState
	*action.Environment
	env    *operation.Invocation
	opts   action.Options
	result *Result
	// earlierActions lists the actions that were started before a resume, by step path.
	earlierActions map[string][]*audit.Event
	// hasEarlierProgram is set if a run step was authorized and started before a resume.
	hasEarlierProgram bool
	paramPolicy       version1ParamPolicy
	plans             map[string]*action.Plan
	hasChanges        bool
	secrets           *redactor
	nestedRunCount    int
}

// scope isTrue the variables of one runbook. A nested runbook has its own scope.
type scope struct {
	variables      map[string]expression.Value
	results        map[string]expression.Value
	unknownStepIDs []string // steps whose results a dry run cannot determine
	depth          int
}

func newScope(params map[string]expression.Value, depth int) *scope {
	stepScope := &scope{variables: params, results: map[string]expression.Value{}, depth: depth}
	stepScope.variables[stepsVariable] = stepScope.results
	return stepScope
}

func (r *runner) runSteps(ctx context.Context, steps []*step, stepScope *scope, prefix string) error {
	for i, s := range steps {
		path := prefix + cmp.Or(s.id, strconv.Itoa(i+1))
		err := r.runStep(ctx, s, stepScope, path)
		switch {
		case err == nil:
		case ctx.Err() != nil || errors.Is(err, errProgressNotSaved) || errors.Is(err, errNestingLimit):
			return err
		case s.continueOnError:
			r.Notify(fmt.Sprintf("  The step failed, and the run continues (on_failure: continue): %v", err))
		default:
			handlerErr := r.runSteps(ctx, s.failureSteps, stepScope, path+"/on_failure/")
			if errors.Is(handlerErr, errNestingLimit) {
				return handlerErr
			}
			if handlerErr != nil {
				r.Notify(fmt.Sprintf("  The on_failure steps also failed: %v", handlerErr))
			}
			return err
		}
	}
	return nil
}

var errProgressNotSaved = errors.New("the run stopped because its progress cannot be recorded")

func (r *runner) runStep(ctx context.Context, s *step, stepScope *scope, path string) (err error) {
	stepResult := r.Finished[path]
	if stepResult != nil && !s.isNested() {
		r.Notify(fmt.Sprintf("Step %s is not repeated (status: %s).", path, stepResult.Status))
	} else {
		stepResult = &StepResult{Step: path, Command: s.kind, Status: audit.Done}
		err = r.executeAndRecordStep(ctx, s, stepScope, stepResult)
	}
	r.addStepResult(s, stepResult)
	stepScope.storeResult(s.id, stepResult)
	return err
}

func (r *runner) executeAndRecordStep(ctx context.Context, s *step, stepScope *scope, stepResult *StepResult) error {
	err := context.Cause(ctx)
	if err == nil {
		err = r.executeStep(ctx, s, stepScope, stepResult)
	}
	if err != nil {
		err = r.secrets.redactError(err)
		stepResult.Status = statusFailed
		stepResult.Error = new(cmp.Or(err.Error(), "a queue is in a state that fail-on lists"))
		err = fmt.Errorf("step %s: %w", stepResult.Step, err)
	}
	isFinished := err == nil || s.continueOnError && ctx.Err() == nil
	if recordErr := r.recordStep(s, stepResult, isFinished); recordErr != nil {
		return errors.Join(err, errProgressNotSaved, recordErr)
	}
	return err
}

// addStepResult appends stepResult to the run's result, and adds an action's message counts to the totals.
func (r *runner) addStepResult(s *step, stepResult *StepResult) {
	r.result.Steps = append(r.result.Steps, stepResult)
	if !s.isAction() || stepResult.Result == nil {
		return
	}
	var outcome action.Outcome
	if err := json.Unmarshal(stepResult.Result, &outcome); err != nil {
		debuglog.IgnoreError("decode step outcome", err)
		return
	}
	r.result.Moved += outcome.Moved
	r.result.Skipped += outcome.Skipped
	r.result.Remaining = cmp.Or(outcome.Remaining, r.result.Remaining)
	r.hasChanges = r.hasChanges || outcome.Status != audit.Refused
	r.result.Changed = r.result.Changed || outcome.HasChanges() || outcome.Consumers != nil
}

// storeResult makes stepResult available to later expressions as steps.ID.
func (s *scope) storeResult(id string, stepResult *StepResult) {
	if stepResult.Status == statusUnknown || stepResult.Status == audit.DryRun {
		s.unknownStepIDs = append(s.unknownStepIDs, id)
		return
	}
	if id == "" || stepResult.Status == statusSkipped {
		return
	}
	value, err := expression.FromJSON(stepResult.Result)
	debuglog.IgnoreError("decode step result", err)
	fields, isObject := value.(map[string]expression.Value)
	if !isObject {
		fields = map[string]expression.Value{}
	}
	fields["ok"] = stepResult.Status == audit.Done
	s.results[id] = fields
}

func (s *step) isAction() bool { return s.op != nil && s.op.IsAction }

func (r *runner) announceStep(stepResult *StepResult) {
	r.Notify(fmt.Sprintf("Step %s: %s", stepResult.Step, stepResult.Command))
}

// recordStep writes a step to the audit log. If isFinished is set, it also saves the step so that a resume does not repeat it.
func (r *runner) recordStep(s *step, stepResult *StepResult, isFinished bool) error {
	if r.opts.DryRun {
		return nil
	}
	// An action writes its own audit records.
	if stepResult.Status != statusSkipped && !s.isAction() {
		if err := r.logStep(stepResult.Step, stepResult.Status, strings.TrimSpace(stepResult.Command+" "+*cmp.Or(stepResult.Error, new("")))); err != nil {
			return err
		}
	}
	if !isFinished {
		return nil
	}
	stored := *stepResult
	r.Finished[stepResult.Step] = &stored
	if s.id == "" && !s.isAction() {
		stored.Result = nil // no expression can read it, and it may contain message bodies
	}
	return r.saveState(r.Log.Dir)
}

func (r *runner) logStep(step, status, summary string) error {
	return r.Log.Append(&audit.Record{Type: audit.Step, ID: r.ID, Run: r.ID, Step: step, Status: status, Summary: r.Client.Redact(summary), Action: r.Name,
		Incident: r.Incident, Reason: r.Reason, Identity: r.Identity, Scope: audit.Scope{Context: r.Context.Name, Cluster: r.Cluster, Vhost: r.Vhost}})
}

func (r *runner) executeStep(ctx context.Context, s *step, stepScope *scope, stepResult *StepResult) error {
	if i := slices.IndexFunc(s.dependencyIDs, func(id string) bool { return slices.Contains(stepScope.unknownStepIDs, id) }); i >= 0 {
		stepResult.Status = statusUnknown
		r.Notify(fmt.Sprintf("Step %s (%s) cannot be planned until step %s has run.", stepResult.Step, s.kind, s.dependencyIDs[i]))
		return nil
	}
	if s.condition != nil {
		isTrue, err := s.condition.Test(stepScope.variables)
		if err != nil {
			return fmt.Errorf("condition %q failed: %w; correct the expression", text.Truncate(s.condition.Source, maxQuotedSourceLength), err)
		}
		if !isTrue {
			stepResult.Status = statusSkipped
			return nil
		}
	}
	if s.op == nil {
		return r.runExternalStep(ctx, s, stepScope, stepResult)
	}
	call := s.op.NewCall()
	for _, flag := range s.flags {
		value, err := flag.value.renderText(stepScope.variables)
		if err == nil {
			value, err = r.secrets.redactFlag(flag, value, stepScope.variables)
		}
		if err == nil {
			err = setFlag(call, flag.key, value)
		}
		if err != nil {
			return err
		}
	}
	stepResult.Command = r.secrets.formatCommand(call.BuildArgv(operation.ExecutionFlagNames...))
	r.announceStep(stepResult)
	if s.isNested() {
		return r.runNested(ctx, call, stepScope, stepResult.Step)
	}
	return r.runOperation(ctx, call, stepResult)
}
