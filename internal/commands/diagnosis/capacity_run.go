package diagnosis

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// Capacity is the result of a capacity command. Only the fields of that command are set.
type Capacity struct {
	PeakBacklog     *float64 `json:"peak_backlog,omitempty"`
	PeakBytes       *float64 `json:"peak_bytes,omitempty"`
	*DrainTime               // set by burst and drain
	RateNeeded      *float64 `json:"rate_needed,omitempty"`
	ConsumersNeeded *int64   `json:"consumers_needed,omitempty"`
	Workers         *int64   `json:"workers,omitempty"`
	Instances       *int64   `json:"instances,omitempty"`
	Shards          *int64   `json:"shards,omitempty"`
	Steps           []string `json:"working"`
}

// DrainTime holds the time to drain a backlog or, in Never, the reason why it does not drain.
type DrainTime struct {
	DrainSeconds *float64 `json:"drain_seconds"`
	Never        *string  `json:"never"`
}

// Print writes the steps of the calculation.
func (c *Capacity) Print(w io.Writer) {
	for _, step := range c.Steps {
		text.Printf(w, "%s\n", step)
	}
}

func (c *Capacity) addStep(label, format string, args ...any) {
	c.Steps = append(c.Steps, fmt.Sprintf("%-13s ", label)+fmt.Sprintf(format, args...))
}

func (c *Capacity) setDrainTime(backlog, publishRate, consumeRate float64) {
	seconds, err := diagnose.DrainTime(backlog, publishRate, consumeRate)
	if err != nil {
		c.DrainTime = &DrainTime{Never: new(err.Error())}
		c.addStep("drain time", "%v", err)
		return
	}
	c.DrainTime = &DrainTime{DrainSeconds: &seconds}
	c.addStep("drain time", "%s ÷ (%s − %s) = %s s (%s)", text.FormatCount(backlog), text.FormatRate(consumeRate), text.FormatRate(publishRate),
		strconv.FormatFloat(math.Round(seconds*10)/10, 'f', -1, 64), text.FormatSeconds(seconds))
}

// capacityRun is the state of one capacity calculation.
type capacityRun struct {
	hasQueue    bool
	observation action.Observation
	points      []diagnose.Point // empty if there is no history to measure
	result      Capacity
	inputErr    error // the first missing or invalid input
}

// startCapacityRun fetches the history of queue, unless queue is empty.
func startCapacityRun(ctx context.Context, env *operation.Invocation, queue string) (*capacityRun, error) {
	if queue == "" {
		return &capacityRun{}, nil
	}
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := environment.Client.FetchQueue(ctx, queue); err != nil {
		return nil, err
	}
	run := &capacityRun{hasQueue: true, observation: environment.DiagnoseQueues(ctx, queue)[queue]}
	if run.observation.Queue != nil && !run.observation.Queue.DepthOnly {
		run.points = run.observation.Queue.Points()
	}
	return run, nil
}

// resolveInput returns flagValue if it is set, and otherwise the result of measure, which is NaN for an unknown value.
// If neither is available it sets r.inputErr and returns 1, so that the calculation can finish.
func (r *capacityRun) resolveInput(flagName string, flagValue *float64, format func(float64) string, measure func() float64) float64 {
	if flagValue != nil {
		return *flagValue
	}
	if len(r.points) > 0 {
		value := measure()
		if !math.IsNaN(value) && !math.IsInf(value, 0) {
			r.result.addStep("measured", "--%s %s", flagName, format(value))
			return value
		}
	}
	if r.hasQueue {
		r.rejectInput("--%s is missing, and cannot be measured from the queue's statistics; set the flag", flagName)
	} else {
		r.rejectInput("--%s is missing; set the flag, or name a queue to measure", flagName)
	}
	return 1
}

func (r *capacityRun) rejectInput(format, flagName string) {
	if r.inputErr == nil {
		r.inputErr = app.NewUsageError(format, flagName)
	}
}

func (r *capacityRun) requirePositive(flagName string, value float64) {
	if value <= 0 {
		r.rejectInput("--%s must be above 0", flagName)
	}
}

func (r *capacityRun) buildResult() (operation.Result, error) {
	if r.inputErr != nil {
		return nil, r.inputErr
	}
	return &r.result, nil
}

func (r *capacityRun) sortArrivalRates() []float64 {
	rates := make([]float64, len(r.points))
	for i, point := range r.points {
		rates[i] = point.In
	}
	slices.Sort(rates)
	return rates
}

func (r *capacityRun) measurePeakRate() float64 { return slices.Max(r.sortArrivalRates()) }

// measureNormalRate returns the 33rd percentile of the arrival rates, which excludes a peak of up to two thirds of the history.
func (r *capacityRun) measureNormalRate() float64 { return r.sortArrivalRates()[len(r.points)/3] }

// measureMaxConsumeRate returns the highest completion rate. It is the consumers' capacity only if the queue had a backlog.
func (r *capacityRun) measureMaxConsumeRate() float64 {
	return slices.MaxFunc(r.points, func(a, b diagnose.Point) int { return cmp.Compare(a.Out, b.Out) }).Out
}

// measureRatePerConsumer returns the capacity of one consumer, or NaN unless the consumers are saturated.
func (r *capacityRun) measureRatePerConsumer() float64 {
	verdict := r.observation.Verdict
	if verdict.Consumers == nil || verdict.OutRate == nil || *verdict.OutRate == 0 || verdict.State == diagnose.Healthy {
		return math.NaN()
	}
	if r.observation.Queue.SingleActive {
		return *verdict.OutRate
	}
	return *verdict.OutRate / float64(*verdict.Consumers)
}

// measurePeakSeconds returns the longest continuous time for which the arrival rate exceeded thresholdRate.
func (r *capacityRun) measurePeakSeconds(thresholdRate float64) float64 {
	var longest, current float64
	for i, point := range r.points[1:] {
		current += point.At.Sub(r.points[i].At).Seconds()
		if point.In <= thresholdRate {
			current = 0
		}
		longest = max(longest, current)
	}
	return longest
}

func (r *capacityRun) measureBacklog() float64 {
	depth := r.observation.Verdict.Depth()
	if depth == nil {
		return 0
	}
	return float64(*depth)
}

func dereferenceOr(value *float64, fallback float64) float64 {
	if value == nil {
		return fallback
	}
	return *value
}

// convertToSeconds returns nil for a duration of 0, which is an unset flag.
func convertToSeconds(duration time.Duration) *float64 {
	if duration == 0 {
		return nil
	}
	return new(duration.Seconds())
}
