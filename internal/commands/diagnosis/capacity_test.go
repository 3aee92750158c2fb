package diagnosis

import (
	"encoding/json"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

func runCapacityCommand(t *testing.T, arguments string) (operation.Result, error) {
	t.Helper()
	operations := []*operation.Operation{BurstOperation, DrainOperation, ConsumersOperation, ShardsOperation}
	call, err := operation.ParseCall(operations, strings.Fields("capacity "+arguments))
	if err != nil {
		t.Fatal(err)
	}
	return call.Run(t.Context(), &app.Env{})
}

func TestCapacityOutputHasCalculatedValues(t *testing.T) {
	for arguments, expected := range map[string]map[string]any{
		"burst --peak 40000 --lasts 10s --normal 4000 --consume 8000 --message-size 2KiB --replicas 3": {
			"peak_backlog": 320000.0, "peak_bytes": 320000.0 * 2048 * 3, "drain_seconds": 80.0, "never": nil,
		},
		"drain --backlog 9000 --publish 30 --consume 40 --within 5m":     {"drain_seconds": 900.0, "never": nil, "rate_needed": 60.0},
		"consumers --peak 5000 --handler-time 20ms --concurrency 8":      {"workers": 143.0, "instances": 18.0},
		"shards --peak 5000 --shard-rate 250 --consumer-rate 100":        {"shards": 60.0},
		"shards --peak 50 --shard-rate 5 --consumer-rate 9 --headroom 0": {"shards": 10.0},
	} {
		result, err := runCapacityCommand(t, arguments)
		if err != nil {
			t.Fatalf("%s: %v", arguments, err)
		}
		var actual map[string]any
		data, err := json.Marshal(result)
		if err := errors.Join(err, json.Unmarshal(data, &actual)); err != nil {
			t.Fatal(err)
		}
		var output strings.Builder
		result.Print(&output)
		steps, _ := actual["working"].([]any)
		if len(steps) == 0 || strings.Count(output.String(), "\n") != len(steps) {
			t.Errorf("%s: output %q, expected one line for each of %v", arguments, output.String(), steps)
		}
		delete(actual, "working")
		if !maps.Equal(actual, expected) {
			t.Errorf("%s: result %v, expected %v", arguments, actual, expected)
		}
	}
}

func TestGrowingBacklogHasNoDrainTime(t *testing.T) {
	result, err := runCapacityCommand(t, "drain --backlog 100 --publish 50 --consume 40")
	if err != nil {
		t.Fatal(err)
	}
	capacity := result.(*Capacity)
	if capacity.DrainSeconds != nil || capacity.Never == nil {
		t.Errorf("drain time %+v, expected only a reason", capacity.DrainTime)
	}
}

func TestInvalidCapacityInputIsUsageError(t *testing.T) {
	for arguments, flagName := range map[string]string{
		"burst --lasts 10s":                                     "--peak",
		"drain --backlog 1 --publish 1":                         "--consume",
		"consumers --peak 1 --handler-time 1s --utilization 70": "--utilization",
		"shards --peak 1 --shard-rate 0 --consumer-rate 1":      "--shard-rate",
		"shards --headroom 20":                                  "--headroom",
	} {
		_, err := runCapacityCommand(t, arguments)
		_, isUsageError := errors.AsType[app.UsageError](err)
		if !isUsageError || !strings.Contains(err.Error(), flagName) {
			t.Errorf("%s: error %v, expected a usage error for %s", arguments, err, flagName)
		}
	}
}

func TestCapacityInputsAreMeasuredFromHistory(t *testing.T) {
	run := &capacityRun{hasQueue: true}
	for i, rate := range []float64{10, 100, 10, 90, 100, 10} {
		run.points = append(run.points, diagnose.Point{At: time.Unix(int64(5*i), 0), In: rate, Out: rate / 2})
	}
	actual := []float64{
		run.resolveInput("peak", nil, text.FormatRate, run.measurePeakRate),
		run.resolveInput("peak", new(7.0), text.FormatRate, run.measurePeakRate),
		run.measureNormalRate(), run.measureMaxConsumeRate(), run.measurePeakSeconds(55),
	}
	expected := []float64{100, 7, 10, 50, 10}
	if !slices.Equal(actual, expected) || run.inputErr != nil {
		t.Errorf("inputs %v and error %v, expected %v", actual, run.inputErr, expected)
	}
	run.resolveInput("consume", nil, text.FormatRate, math.NaN)
	if run.inputErr == nil {
		t.Error("an input that cannot be measured was accepted")
	}
}
