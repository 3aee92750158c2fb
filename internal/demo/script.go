package demo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/commands"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// The incident's verdicts stabilize between these two times after its start.
	minIncidentWait = baselineDuration + 10*time.Second
	maxIncidentWait = baselineDuration + 50*time.Second
	// drillDetectionTime is the time that the classifier gets after a drill's fault starts.
	drillDetectionTime = 30 * time.Second
	// waitEstimateMargin is added to the announced duration, because the first diagnosis is often too early.
	waitEstimateMargin = 5 * time.Second
	// recordingMargin extends a recording, so that it ends with stable verdicts.
	recordingMargin = 20 * time.Second
	// diagnoseInterval is the pause between two diagnoses while the verdicts are not stable.
	diagnoseInterval = 2 * time.Second
)

func runCommand(ctx context.Context, env *app.Env, argv ...string) (operation.Result, error) {
	call, err := commands.ParseCall(argv)
	if err != nil {
		return nil, err
	}
	return call.Run(ctx, env)
}

// runScript runs the demo without a terminal. For a drill, it only diagnoses the queue of the first workload.
func (r *demoRequest) runScript(ctx context.Context, env *app.Env, drill *scenario.Scenario, workloads []scenario.Workload) (operation.Result, error) {
	diagnoseArgv := []string{"diagnose", "--all", "--fail-on", "none"}
	minWait, maxWait := minIncidentWait, maxIncidentWait
	if drill != nil {
		diagnoseArgv = append(diagnoseArgv, workloads[0].Queue)
		minWait = drill.MinLeadTime() + drillDetectionTime
		maxWait = minWait
	}
	env.Notify(fmt.Sprintf("Running the workloads for about %s.", text.FormatDuration(minWait+waitEstimateMargin)))
	start := time.Now()
	if r.recordingPath != "" {
		if err := waitForListedConsumers(ctx, env, workloads); err != nil {
			return nil, err
		}
		if _, err := runCommand(ctx, env, "record", "--file", r.recordingPath, "--for", (maxWait + recordingMargin).String()); err != nil {
			return nil, err
		}
	}
	if err := wait.Sleep(ctx, minWait-time.Since(start)); err != nil {
		return nil, err
	}
	result := &demoResult{Answer: drill}
	// After the timeout, the last diagnosis is reported even if it differs from expectedStates.
	_, err := wait.Until(ctx, diagnoseInterval, maxWait-time.Since(start), func() (bool, error) {
		var err error
		result.Diagnosis, err = runCommand(ctx, env, diagnoseArgv...)
		return err == nil && hasExpectedStates(result.Diagnosis.(*diagnosis.Diagnosis).Queues), err
	})
	if err != nil {
		return nil, err
	}
	if drill != nil {
		return result, nil
	}
	return result, replayAndAudit(ctx, env, result)
}

func hasExpectedStates(verdicts []*diagnose.Verdict) bool {
	return !slices.ContainsFunc(verdicts, func(verdict *diagnose.Verdict) bool { return verdict.State != expectedStates[verdict.Name] })
}

// replayAndAudit replays deadLetterQueue, then shows and verifies the audit log. It stores each command's output in result.
func replayAndAudit(ctx context.Context, env *app.Env, result *demoResult) (err error) {
	result.Replay, err = runCommand(ctx, env, "replay", deadLetterQueue, "--rate", "100", "--yes", "--reason", "the payment API is back")
	if err != nil {
		return err
	}
	result.Audit, err = runCommand(ctx, env, "audit", "show", result.Replay.(*action.Outcome).ID)
	if err != nil {
		return err
	}
	result.Verified, err = runCommand(ctx, env, "audit", "verify")
	return err
}
