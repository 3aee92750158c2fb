package diagnosis

import (
	"context"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// defaultUtilization is the busy fraction of a worker. Queueing delay grows quickly above it.
	defaultUtilization = 0.7
	// defaultHeadroom is the fraction of spare shards.
	defaultHeadroom = 0.2
	// maxHeadroom rejects a percentage, such as 20, that was entered instead of a fraction.
	maxHeadroom = 5
	// maxReplicas and maxConcurrency reject implausible flag values.
	maxReplicas    = 99
	maxConcurrency = 1_000_000
	// handlerTimePrecision is the precision with which a handler time is printed.
	handlerTimePrecision = 10 * time.Microsecond
)

const (
	capacityHelp  = "With QUEUE, the value of each omitted flag is measured from that queue's statistics."
	queueFlagHelp = "queue to measure"
	peakFlagHelp  = "messages per second at the peak"
)

// The capacity commands.
var (
	BurstOperation = &operation.Operation{
		Use:     "capacity burst [QUEUE]",
		Summary: "Calculate the backlog after a peak, and its drain time",
		Help:    capacityHelp,
		Example: "spillway capacity burst --peak 40000 --lasts 10s --normal 2000 --consume 8000 --message-size 2KiB",
		New:     func() operation.Request { return &burstOptions{replicas: 1} },
	}
	DrainOperation = &operation.Operation{
		Use:     "capacity drain [QUEUE]",
		Summary: "Calculate a backlog's drain time, and the rate needed to meet a deadline",
		Help:    capacityHelp,
		Example: "spillway capacity drain --backlog 8000000 --publish 3000 --consume 4000 --within 30m",
		New:     func() operation.Request { return &drainOptions{} },
	}
	ConsumersOperation = &operation.Operation{
		Use:     "capacity consumers [QUEUE]",
		Summary: "Calculate the number of consumers that a peak needs",
		Help:    capacityHelp,
		Example: "spillway capacity consumers --peak 5000 --handler-time 20ms --utilization 0.7 --concurrency 8",
		New:     func() operation.Request { return &consumersOptions{concurrency: 1} },
	}
	ShardsOperation = &operation.Operation{
		Use:     "capacity shards [QUEUE]",
		Summary: "Calculate the number of queues that a peak needs",
		Help:    capacityHelp,
		Example: "spillway capacity shards --peak 5000 --shard-rate 250 --consumer-rate 100 --headroom 0.2",
		New:     func() operation.Request { return &shardsOptions{} },
	}
)

type burstOptions struct {
	queue                                          string
	peakRate, normalRate, consumeRate, messageSize *float64
	peakDuration                                   time.Duration
	replicas                                       int64
}

func (o *burstOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", queueFlagHelp)
	operation.AmountFlag(flags, &o.peakRate, "peak", peakFlagHelp)
	operation.DurationFlag(flags, &o.peakDuration, "lasts", "duration of the peak")
	operation.AmountFlag(flags, &o.normalRate, "normal", "messages per second outside the peak")
	operation.AmountFlag(flags, &o.consumeRate, "consume", "messages per second that the consumers can process")
	operation.SizeFlag(flags, &o.messageSize, "message-size", "size of one message")
	operation.CountFlag(flags, &o.replicas, "replicas", 1, maxReplicas, "number of queue replicas")
}

func (o *burstOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run, err := startCapacityRun(ctx, env, o.queue)
	if err != nil {
		return nil, err
	}
	peakRate := run.resolveInput("peak", o.peakRate, text.FormatRate, run.measurePeakRate)
	normalRate := run.resolveInput("normal", o.normalRate, text.FormatRate, run.measureNormalRate)
	consumeRate := run.resolveInput("consume", o.consumeRate, text.FormatRate, run.measureMaxConsumeRate)
	peakSeconds := run.resolveInput("lasts", convertToSeconds(o.peakDuration), text.FormatSeconds, func() float64 {
		return run.measurePeakSeconds((peakRate + normalRate) / 2)
	})
	result, queue := &run.result, run.observation.Queue
	backlog := diagnose.BurstBacklog(peakRate, consumeRate, peakSeconds)
	result.PeakBacklog = &backlog
	result.addStep("peak backlog", "(%s − %s) × %s = %s",
		text.FormatRate(peakRate), text.FormatRate(consumeRate), text.FormatSeconds(peakSeconds), text.FormatPlural(backlog, "message"))
	result.setDrainTime(backlog, normalRate, consumeRate)
	if o.messageSize != nil || len(run.points) > 0 && queue.MessageSize > 0 {
		size := run.resolveInput("message-size", o.messageSize, text.FormatBytes, func() float64 { return queue.MessageSize })
		result.PeakBytes = new(backlog * size * float64(o.replicas))
		result.addStep("size", "%s × %s × %s = %s",
			text.FormatCount(backlog), text.FormatBytes(size), text.FormatPlural(o.replicas, "replica"), text.FormatBytes(*result.PeakBytes))
	}
	return run.buildResult()
}

type drainOptions struct {
	queue                             string
	backlog, publishRate, consumeRate *float64
	deadline                          time.Duration
}

func (o *drainOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", queueFlagHelp)
	operation.AmountFlag(flags, &o.backlog, "backlog", "number of messages in the queue")
	operation.AmountFlag(flags, &o.publishRate, "publish", "messages published per second")
	operation.AmountFlag(flags, &o.consumeRate, "consume", "messages completed per second")
	operation.DurationFlag(flags, &o.deadline, "within", "time in which the backlog must drain")
}

func (o *drainOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run, err := startCapacityRun(ctx, env, o.queue)
	if err != nil {
		return nil, err
	}
	result, verdict := &run.result, run.observation.Verdict
	backlog := run.resolveInput("backlog", o.backlog, text.FormatCount, run.measureBacklog)
	publishRate := run.resolveInput("publish", o.publishRate, text.FormatRate, func() float64 { return dereferenceOr(verdict.InRate, math.NaN()) })
	consumeRate := run.resolveInput("consume", o.consumeRate, text.FormatRate, func() float64 { return dereferenceOr(verdict.OutRate, math.NaN()) })
	result.setDrainTime(backlog, publishRate, consumeRate)
	if o.deadline <= 0 {
		return run.buildResult()
	}
	requiredRate := publishRate + backlog/o.deadline.Seconds()
	result.RateNeeded = &requiredRate
	result.addStep("rate needed", "%s + %s ÷ %s = %s",
		text.FormatRate(publishRate), text.FormatCount(backlog), text.FormatDuration(o.deadline), text.FormatRate(requiredRate))
	if len(run.points) > 0 && run.measureRatePerConsumer() > 0 {
		consumerRate := run.measureRatePerConsumer()
		result.ConsumersNeeded = new(int64(math.Ceil(requiredRate / consumerRate)))
		result.addStep("consumers", "%s ÷ %s each = %d", text.FormatRate(requiredRate), text.FormatRate(consumerRate), *result.ConsumersNeeded)
	}
	return run.buildResult()
}

type consumersOptions struct {
	queue                 string
	peakRate, utilization *float64
	handlerTime           time.Duration
	concurrency           int64
}

func (o *consumersOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", queueFlagHelp)
	operation.AmountFlag(flags, &o.peakRate, "peak", peakFlagHelp)
	operation.DurationFlag(flags, &o.handlerTime, "handler-time", "processing time of one message")
	operation.AmountFlag(flags, &o.utilization, "utilization", "target busy fraction of a worker, up to 1 (default 0.7)")
	operation.CountFlag(flags, &o.concurrency, "concurrency", 1, maxConcurrency, "workers per instance")
}

func (o *consumersOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	utilization := dereferenceOr(o.utilization, defaultUtilization)
	if utilization <= 0 || utilization > 1 {
		return nil, app.NewUsageError("--utilization must be above 0 and at most 1; use a fraction such as 0.7")
	}
	run, err := startCapacityRun(ctx, env, o.queue)
	if err != nil {
		return nil, err
	}
	peakRate := run.resolveInput("peak", o.peakRate, text.FormatRate, run.measurePeakRate)
	handlerSeconds := run.resolveInput("handler-time", convertToSeconds(o.handlerTime), formatHandlerTime, func() float64 {
		return float64(o.concurrency) / run.measureRatePerConsumer()
	})
	workers, instances := diagnose.ConsumersNeeded(peakRate, handlerSeconds, utilization, int(o.concurrency))
	result := &run.result
	result.Workers, result.Instances = &workers, &instances
	result.addStep("workers", "%s × %s ÷ %g = %s, rounded up",
		text.FormatRate(peakRate), formatHandlerTime(handlerSeconds), utilization, text.FormatCount(workers))
	result.addStep("instances", "%s ÷ %d = %s, rounded up", text.FormatCount(workers), o.concurrency, text.FormatCount(instances))
	return run.buildResult()
}

func formatHandlerTime(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(handlerTimePrecision).String()
}

type shardsOptions struct {
	queue                                       string
	peakRate, shardRate, consumerRate, headroom *float64
}

func (o *shardsOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", queueFlagHelp)
	operation.AmountFlag(flags, &o.peakRate, "peak", peakFlagHelp)
	operation.AmountFlag(flags, &o.shardRate, "shard-rate", "maximum messages per second through one queue")
	operation.AmountFlag(flags, &o.consumerRate, "consumer-rate", "messages per second that one queue's consumer can process")
	operation.AmountFlag(flags, &o.headroom, "headroom", "spare capacity as a fraction (default 0.2)")
}

func (o *shardsOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	headroom := dereferenceOr(o.headroom, defaultHeadroom)
	if headroom > maxHeadroom {
		return nil, app.NewUsageError("--headroom must be at most %d; use a fraction, such as 0.2 for 20%%", maxHeadroom)
	}
	run, err := startCapacityRun(ctx, env, o.queue)
	if err != nil {
		return nil, err
	}
	peakRate := run.resolveInput("peak", o.peakRate, text.FormatRate, run.measurePeakRate)
	consumerRate := run.resolveInput("consumer-rate", o.consumerRate, text.FormatRate, run.measureRatePerConsumer)
	// The observed peak rate is a lower bound of the throughput of one queue.
	shardRate := run.resolveInput("shard-rate", o.shardRate, text.FormatRate, run.measurePeakRate)
	run.requirePositive("shard-rate", shardRate)
	run.requirePositive("consumer-rate", consumerRate)
	shards := diagnose.ShardsNeeded(peakRate, shardRate, consumerRate, headroom)
	result := &run.result
	result.Shards = &shards
	result.addStep("by queue", "%s ÷ %s = %.4g", text.FormatRate(peakRate), text.FormatRate(shardRate), peakRate/shardRate)
	result.addStep("by consumer", "%s ÷ %s = %.4g", text.FormatRate(peakRate), text.FormatRate(consumerRate), peakRate/consumerRate)
	result.addStep("shards", "the larger, plus %g%% = %s, rounded up", math.Round(headroom*1000)/10, text.FormatCount(shards))
	return run.buildResult()
}
