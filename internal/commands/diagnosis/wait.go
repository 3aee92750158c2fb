package diagnosis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// minWaitTimeout leaves time for one poll, however small --timeout is.
	minWaitTimeout = time.Second
	// waitPollInterval replaces the default of --interval, so that a script continues soon after the condition is met.
	waitPollInterval = time.Second
	// waitProgressInterval is the minimum time between two progress lines.
	waitProgressInterval = 15 * time.Second
)

// WaitOperation is the wait command.
var WaitOperation = &operation.Operation{
	Use:     "wait QUEUE",
	Summary: "Block until a condition on a queue's verdict is true",
	Help: `The condition is an expression over the fields of a verdict, as diagnose --output json shows
them. A comparison with an unknown field is false. Exits 3 when --timeout expires.`,
	Example: `spillway wait orders --until 'ready < 100' --timeout 10m
spillway wait orders --until 'state == "healthy"' --stable-for 30s`,
	New: func() operation.Request { return &waitOptions{} },
}

// buildVerdictFieldTypes returns the expression type of each JSON field of a verdict.
func buildVerdictFieldTypes() expression.VariableTypes {
	names := expression.VariableTypes{}
	for field := range reflect.TypeFor[diagnose.Verdict]().Fields() {
		name, fieldType := field.Tag.Get("json"), field.Type
		if fieldType.Kind() == reflect.Pointer {
			fieldType = fieldType.Elem()
		}
		switch fieldType.Kind() {
		case reflect.String:
			names[name] = expression.Text
		case reflect.Int64, reflect.Float64:
			names[name] = expression.Number
		default:
			names[name] = expression.Dynamic
		}
	}
	delete(names, "-")
	return names
}

// encodeVerdictFields returns the JSON fields of verdict as expression values.
func encodeVerdictFields(verdict *diagnose.Verdict) map[string]expression.Value {
	data, err := json.Marshal(verdict)
	debuglog.IgnoreError("encode verdict", err)
	value, err := expression.FromJSON(data)
	debuglog.IgnoreError("decode verdict fields", err)
	fields, _ := value.(map[string]expression.Value)
	return fields
}

type waitOptions struct {
	MonitorFlags
	queue              string
	condition          *expression.Program
	stableFor, timeout time.Duration
}

func (o *waitOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", "queue name")
	operation.ExpressionFlag(flags, &o.condition, "until", expression.CompileCondition, buildVerdictFieldTypes(), "condition to wait for")
	operation.DurationFlag(flags, &o.stableFor, "stable-for", "time for which the condition must stay true")
	operation.DurationFlag(flags, &o.timeout, "timeout", "maximum time to wait (default no limit)")
	o.bindSourceFlags(flags)
}

func (o *waitOptions) ValidateFlags() error {
	if o.condition == nil {
		return errors.New("--until is required; add a condition such as --until 'ready == 0'")
	}
	return nil
}

// WaitResult is the result of wait: the last verdict, and whether the condition was met.
type WaitResult struct {
	*diagnose.Verdict
	Met     bool    `json:"met"`
	Seconds float64 `json:"waited_seconds"`
}

// Print writes the result as one line.
func (r *WaitResult) Print(w io.Writer) {
	text.Printf(w, "%s after %s: %s; %s ready. %s\n",
		r.Name, text.FormatSeconds(r.Seconds), FormatHeadline(r.Verdict), text.FormatOptional(r.Ready, text.FormatCount), r.Summary)
}

func (o *waitOptions) Run(parent context.Context, env *operation.Invocation) (operation.Result, error) {
	ctx := parent
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(o.timeout, minWaitTimeout))
		defer cancel()
	}
	monitorFlags := o.MonitorFlags
	monitorFlags.Patterns = []string{o.queue}
	if env.Call.Values("interval") == nil {
		monitorFlags.Interval = waitPollInterval
	}
	monitor, err := monitorFlags.NewMonitor(ctx, env.Env)
	if err != nil {
		return nil, err
	}
	run := &waitRun{options: o, env: env.Env, monitor: monitor, startTime: time.Now(), lastProgressTime: time.Now()}
	err = monitor.pollSnapshots(ctx, env.Env, run.evaluateSnapshot)
	if run.evaluationErr != nil {
		return nil, fmt.Errorf("%s failed: %w; correct the expression", operation.FlagExpression{Program: o.condition, FlagName: "until"}, run.evaluationErr)
	}
	if err != nil && ctx.Err() != nil && parent.Err() == nil {
		err = operation.CheckFailedError(fmt.Sprintf("condition %s was not met within %s; check the queue with `spillway diagnose`, or increase --timeout",
			o.condition.Source, text.FormatDuration(o.timeout)))
	}
	if run.result == nil {
		return nil, err
	}
	return run.result, err
}

// waitRun is the state of one run of wait.
type waitRun struct {
	options *waitOptions
	env     *app.Env
	monitor *Monitor

	startTime, lastProgressTime time.Time
	trueSince                   time.Time // zero while the condition is false
	result                      *WaitResult
	evaluationErr               error
}

// evaluateSnapshot tests the condition on snapshot, and reports whether to continue polling.
func (r *waitRun) evaluateSnapshot(snapshot *diagnose.Snapshot, pollErr error) bool {
	verdicts := r.monitor.Classify(snapshot)
	index := slices.IndexFunc(verdicts, func(v *diagnose.Verdict) bool { return v.Name == r.options.queue })
	if index < 0 || pollErr != nil {
		r.trueSince = time.Time{}
		return true
	}
	r.result = &WaitResult{Verdict: verdicts[index], Seconds: time.Since(r.startTime).Round(time.Millisecond).Seconds()}
	isTrue, err := r.options.condition.Test(encodeVerdictFields(verdicts[index]))
	if err != nil {
		r.evaluationErr = err
		return false
	}
	if !isTrue {
		r.trueSince = time.Time{}
	} else if r.trueSince.IsZero() {
		r.trueSince = time.Now()
	}
	r.result.Met = isTrue && time.Since(r.trueSince) >= r.options.stableFor
	if !r.result.Met && time.Since(r.lastProgressTime) > waitProgressInterval {
		r.lastProgressTime = time.Now()
		var line strings.Builder
		r.result.Print(&line)
		r.env.Notifyf("Still waiting. %s", strings.TrimSpace(line.String()))
	}
	return !r.result.Met
}
