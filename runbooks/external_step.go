package runbooks

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

// runExternalStep executes a confirm step or a run step.
func (r *runner) runExternalStep(ctx context.Context, s *step, stepScope *scope, stepResult *StepResult) error {
	argv, err := s.renderArgv(stepScope.variables)
	if err != nil {
		return err
	}
	if s.kind == confirmKind {
		return r.runConfirmStep(ctx, r.secrets.redactText(argv[0]), stepResult)
	}
	stepResult.Command = "run " + r.secrets.formatCommand(argv)
	r.announceStep(stepResult)
	if r.opts.DryRun {
		stepResult.Status = statusUnknown
		r.hasChanges = true
		return nil
	}
	return r.runProgram(ctx, argv, stepScope, stepResult)
}

// renderArgv rejects a program argument that starts with "-" only because of a parameter value.
func (s *step) renderArgv(variables map[string]expression.Value) ([]string, error) {
	var argv []string
	for _, argument := range s.argv {
		rendered, err := argument.renderText(variables)
		if err != nil {
			return nil, err
		}
		argv = append(argv, rendered)
		isLiteralFlag := len(argument.parts) > 0 && strings.HasPrefix(argument.parts[0].text, "-")
		if s.kind == runKind && strings.HasPrefix(rendered, "-") && !isLiteralFlag {
			return nil, fmt.Errorf("a parameter produced the argument %q, which %s would parse as a flag; pass another value", rendered, argv[0])
		}
	}
	return argv, nil
}

// runConfirmStep prompts the operator. A dry run assumes that the answer is yes.
func (r *runner) runConfirmStep(ctx context.Context, prompt string, stepResult *StepResult) error {
	stepResult.Command = "confirm " + prompt
	r.announceStep(stepResult)
	switch {
	case r.opts.DryRun, r.opts.Yes:
	case r.Operator.Confirm == nil:
		return &action.RefusalError{Guard: action.GuardUnconfirmed, Text: "no terminal is available for the prompt; add --yes to confirm all prompts"}
	case !r.Operator.Confirm(ctx, action.Question{Text: prompt}):
		return &action.RefusalError{Guard: action.GuardUnconfirmed, Text: "the operator declined the prompt"}
	}
	return nil
}

// programResult is the result of a run step.
type programResult struct {
	Status string          `json:"status"`
	Stdout string          `json:"stdout"`
	JSON   json.RawMessage `json:"json"`
}

// runProgram executes a run step. The program may change anything, so the context's protections and the saved plan apply to it.
func (r *runner) runProgram(ctx context.Context, argv []string, stepScope *scope, stepResult *StepResult) error {
	opts := r.opts
	opts.Reason = r.Reason
	// The plan comes from the run state, because a resume has no --plan flag.
	opts.SavedPlan = r.Approved.BindToRun(r.ID)
	if r.hasEarlierProgram {
		// This run already holds the claim. Version 1 stored it under a random ID, which a second check would not match.
		opts.SavedPlan = nil
	}
	job, ctx := r.NewJob(ctx, action.Plan{Action: runKind, Queue: r.Name}, "", opts)
	defer job.Close()
	if err := job.Authorize(ctx); err != nil {
		return err
	}
	if err := r.logStep(stepResult.Step, statusStarted, stepResult.Command); err != nil {
		return err
	}
	variables := []string{"SPILLWAY_INCIDENT=" + r.Incident}
	for name, value := range stepScope.variables {
		if name != stepsVariable {
			variables = append(variables, "SPILLWAY_PARAM_"+strings.ToUpper(name)+"="+expression.Format(value))
		}
	}
	r.hasChanges, r.result.Changed = true, true
	stdout, err := r.RunCommand(ctx, argv, variables...)
	stdout = r.secrets.redactText(stdout)
	for line := range strings.Lines(text.Truncate(stdout, maxShownOutputLength)) {
		r.Notify("  " + strings.TrimRight(line, "\r\n"))
	}
	result := programResult{Status: audit.Done, Stdout: stdout}
	if json.Valid([]byte(stdout)) {
		result.JSON = json.RawMessage(stdout)
	}
	if err != nil {
		result.Status = statusFailed
	}
	stepResult.setResult(result)
	return err
}
