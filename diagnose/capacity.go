package diagnose

import (
	"errors"
	"fmt"
	"math"

	"github.com/spillway-mq/spillway/internal/text"
)

// ErrNeverDrains is wrapped by the error for rates at which a backlog only grows.
var ErrNeverDrains = errors.New("it never drains")

// ceilWithTolerance rounds up, but ignores a floating-point error that would turn 60 into 61.
func ceilWithTolerance(x float64) int64 { return int64(math.Ceil(x - 1e-9)) }

// BurstBacklog is how many messages a peak leaves waiting.
func BurstBacklog(peak, consume, seconds float64) float64 { return max(0, peak-consume) * seconds }

// DrainTime is how many seconds a backlog takes to clear.
func DrainTime(backlog, publish, consume float64) (float64, error) {
	if backlog == 0 && consume >= publish {
		return 0, nil
	}
	if consume <= publish {
		return 0, fmt.Errorf("%w: consuming %s is no faster than the %s that keep arriving", ErrNeverDrains, text.FormatRate(consume), text.FormatRate(publish))
	}
	return backlog / (consume - publish), nil
}

// ConsumersNeeded is how many handlers keep up with a peak, and how many instances run that many.
func ConsumersNeeded(peak, handlerSeconds, utilization float64, concurrency int) (workers, instances int64) {
	workers = ceilWithTolerance(peak * handlerSeconds / utilization)
	return workers, ceilWithTolerance(float64(workers) / float64(concurrency))
}

// ShardsNeeded is how many queues carry a peak, with headroom as a fraction.
func ShardsNeeded(peak, shardRate, consumerRate, headroom float64) int64 {
	return ceilWithTolerance(max(peak/shardRate, peak/consumerRate) * (1 + headroom))
}
