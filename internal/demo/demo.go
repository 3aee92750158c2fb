// Package demo runs a simulated incident on a temporary broker, for users who are evaluating Spillway.
package demo

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/tui"
)

// pollInterval is short so that the charts respond quickly. The local broker has no other load.
const pollInterval = time.Second

const incidentHint = "Press Enter on an unhealthy queue, then Enter to apply the advice. On payments.dlq, i inspects and r replays. Verdicts stabilize in 30 s."

// incidentRecording is a recording of the demo incident. `make recording` regenerates it.
//
//go:embed incident.jsonl
var incidentRecording []byte

// NewOperation returns the demo command. The command opens the TUI if isInteractive is set.
func NewOperation(isInteractive bool) *operation.Operation {
	return &operation.Operation{
		Use:     "demo",
		Summary: "Try Spillway on a simulated incident, on a temporary broker",
		Help: `Starts a temporary RabbitMQ node on the loopback interface, and removes it on exit. It uses an installed
rabbitmq-server, or installs the conda-forge package into your cache directory; SPILLWAY_LAB_VERSION
selects the version. If neither is available, it plays a recording. Without a terminal, it prints the
verdicts, replays the dead-lettered messages and exits.`,
		Example: "spillway demo --list",
		New:     func() operation.Request { return &demoRequest{isInteractive: isInteractive} },
	}
}

type demoRequest struct {
	isInteractive, listsDrills bool
	drillName, recordingPath   string
}

func (r *demoRequest) Bind(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &r.drillName, "drill", "NAME", "run one failure scenario, to practice diagnosing it")
	flags.BoolVar(&r.listsDrills, "list", false, "list the drills")
	operation.TextFlag(flags, &r.recordingPath, "record", "FILE", "without a terminal, also save a recording of the incident")
}

func (r *demoRequest) Run(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	if r.listsDrills {
		return drillList{scenario.ListScenarios()}, nil
	}
	workloads, seed, hint := buildIncidentWorkloads(), rand.Uint64(), incidentHint
	drill, err := findDrill(r.drillName)
	if err != nil {
		return nil, err
	}
	if drill != nil {
		workloads = drill.BuildWorkloads(seed, drill.MinLeadTime())
		hint = fmt.Sprintf("Drill: any fault starts after %s. Diagnose it, then fix it. Press q to see the answer.", text.FormatDuration(drill.MinLeadTime()))
	}
	invocation.Notify("Starting a temporary RabbitMQ node on the loopback interface. It is removed on exit.")
	broker, err := localbroker.Start(ctx, localbroker.Options{Notify: invocation.Notify})
	if errors.Is(err, localbroker.ErrUnavailable) && drill == nil {
		return r.playRecording(ctx, invocation.Env, err)
	}
	if err != nil {
		return nil, err
	}
	defer broker.Stop()
	run, err := scenario.RunWorkloads(ctx, broker.Node, "/", seed, workloads...)
	if err != nil {
		return nil, err
	}
	defer run.Stop()
	invocation.Env, err = newIsolatedEnv(invocation.Env, broker, run)
	if err != nil {
		return nil, err
	}
	if !r.isInteractive {
		return r.runScript(ctx, invocation.Env, drill, workloads)
	}
	if err := waitForListedConsumers(ctx, invocation.Env, workloads); err != nil {
		return nil, err
	}
	err = tui.Run(ctx, tui.Options{Env: invocation.Env, Hint: hint, MonitorFlags: diagnosis.MonitorFlags{Interval: pollInterval}})
	if drill == nil || err != nil {
		return nil, err
	}
	return &demoResult{Answer: drill}, nil
}

// findDrill returns the scenario that is called name, or nil if name is empty.
func findDrill(name string) (*scenario.Scenario, error) {
	if name == "" {
		return nil, nil
	}
	var names []string
	for _, drill := range scenario.ListScenarios() {
		if drill.Name == name {
			return &drill, nil
		}
		names = append(names, drill.Name)
	}
	return nil, app.NewUsageError("unknown drill %q (`spillway demo --list` lists the drills); %s", name, text.SuggestName(name, names, ""))
}

// newIsolatedEnv returns an environment for broker that does not use the user's environment variables, config file or audit log.
func newIsolatedEnv(userEnv *app.Env, broker *localbroker.Broker, run *scenario.Run) (*app.Env, error) {
	scaleCommand, err := json.Marshal(run.ScaleCommand())
	if err != nil {
		return nil, err
	}
	configPath := filepath.Join(broker.Dir, "config.yaml")
	env := app.NewEnv(app.ConnectionFlags{
		URL: broker.URL("/"), API: broker.API(), Config: configPath, StateDirectory: filepath.Join(broker.Dir, "state"), IgnoreUserConfig: true,
	})
	env.Operator = userEnv.Operator
	return env, os.WriteFile(configPath, fmt.Appendf(nil, "queues:\n  - {match: '*', scale_command: %s}\n", scaleCommand), 0o600)
}

// playRecording displays the embedded recording. startErr is the reason why no broker could be started.
func (r *demoRequest) playRecording(ctx context.Context, env *app.Env, startErr error) (operation.Result, error) {
	recording, err := observe.ReadRecording(bytes.NewReader(incidentRecording))
	if err != nil {
		return nil, err
	}
	notice := "This is a recording of the demo incident. To run it on a live broker, " + localbroker.InstallHint + "."
	env.Notify(startErr.Error() + ".")
	env.Notify(notice)
	monitor := &diagnosis.Monitor{}
	if r.isInteractive {
		return nil, tui.Run(ctx, tui.Options{Env: env, Recording: recording, Monitor: monitor, Start: recording.Len() / 2, Hint: notice})
	}
	snapshot := recording.SnapshotAt(recording.Len() - 1)
	return &demoResult{Recording: true, Diagnosis: diagnosis.NewDiagnosis(snapshot, monitor.Classify(snapshot), nil)}, nil
}
