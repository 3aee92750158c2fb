package diagnose

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// Parameters of the advised commands.
const (
	// A suggested prefetch is one second of a consumer's work, rounded up to a multiple of prefetchIncrement messages.
	prefetchIncrement = 10
	// maxSuggestedPrefetch, in messages, bounds what a crashing consumer returns to the queue.
	maxSuggestedPrefetch = 300
	// prefetchIncreaseFactor is the minimum step up from a low prefetch, large enough for its effect to be measurable.
	prefetchIncreaseFactor = 10
	// prefetchDecreaseFactor is the minimum step down for consumers that crash.
	prefetchDecreaseFactor = 4
	// minReduciblePrefetch, in messages, is the lowest prefetch that may contribute to a crash.
	minReduciblePrefetch = 3
	// scaleFactor is the largest step that scale accepts.
	scaleFactor = 2
	// The advised shard count covers the arrival rate times shardHeadroom, within bounds that keep the command readable.
	shardHeadroom, minAdvisedShards, maxAdvisedShards = 1.2, 2, 8
)

// stepsByCause has an entry for each of Causes.
var stepsByCause = map[Cause]func(*adviceBuilder){
	NoConsumers: func(b *adviceBuilder) {
		b.addManualStep("Start the consumers. This command returns when one has subscribed.", "consumers > 0")
	},
	HungConsumers: (*adviceBuilder).addHungConsumerSteps,
	SomeConsumersHung: func(b *adviceBuilder) {
		b.addKick("Close only the hung connections, so that the other consumers receive their messages.")
	},
	NoActiveConsumer: func(b *adviceBuilder) {
		b.addKick("Close the consumers' connections, so that one becomes active when they reconnect.")
	},
	ConsumerTimeout: func(b *adviceBuilder) {
		b.addManualStep("Raise the consumer timeout (the consumer-timeout policy, or consumer_timeout) above the longest job, or ack earlier. "+
			"Do not close the connections: the jobs would start again.", recoveredCondition)
	},
	Poison: (*adviceBuilder).addPoisonSteps,
	DownstreamOutage: func(b *adviceBuilder) {
		b.addManualStep("If a dependency of the consumers is down, restore it and move no messages.", recoveredCondition)
	},
	Rejecting: (*adviceBuilder).addRejectionSteps,
	Failing:   (*adviceBuilder).addFailureSteps,
	Flapping:  (*adviceBuilder).addFlappingSteps,
	Broker: func(b *adviceBuilder) {
		b.addStep("Repair the broker first, and move no messages until it has recovered.", []string{"doctor"})
	},
	ConsumersSlowed: func(b *adviceBuilder) {
		b.addManualStep("Check the consumers' dependencies and the last deployment. This command returns when the queue recovers.", recoveredCondition)
		if !b.queue.SingleActive && !b.queue.Exclusive {
			b.addScale("If their dependencies have spare capacity, add consumers.")
		}
	},
	TooFewConsumers: func(b *adviceBuilder) {
		b.addScale("Double the consumers, and repeat while the completion rate increases.")
	},
	PrefetchTooLow: func(b *adviceBuilder) {
		prefetch, _ := b.queue.Prefetch()
		b.addPrefetch("Raise the prefetch to at least the consumers' concurrency.", max(b.suggestPrefetch(), prefetchIncreaseFactor*prefetch))
	},
	Hoarding: func(b *adviceBuilder) {
		b.addPrefetch("Lower the prefetch, so that new consumers receive messages.", b.suggestPrefetch())
		b.addScale("Then add consumers.")
	},
	RetryInflation: (*adviceBuilder).addRetrySteps,
	SingleConsumer: (*adviceBuilder).addShardSteps,
	HotShard:       (*adviceBuilder).addShardSteps,
	Overflowing: func(b *adviceBuilder) {
		b.addPark("The queue is dropping messages. Keep moving its backlog to a holding queue.", "--follow", "--for", "10m")
	},
	StreamLag: func(b *adviceBuilder) {
		b.addManualStep("Restart or speed up the lagging consumer before the stream's retention deletes its unread messages.", `state != "slow"`)
	},
	Flood: func(b *adviceBuilder) {
		b.addPark("Reduce the publish rate first. Then park the messages that can wait; add --where to select them.")
	},
	Periodic: func(b *adviceBuilder) {
		b.addStep("Spread the scheduled job over a longer time, or size the consumers for its peak.", b.buildQueueArgv("capacity burst"))
	},
	DeadLetters: (*adviceBuilder).addDeadLetterSteps,
	Scheduled:   (*adviceBuilder).addScheduledSteps,
	Abandoned:   (*adviceBuilder).addAbandonedSteps,
}

// addStateSteps adds the steps of a verdict that has no cause.
func (b *adviceBuilder) addStateSteps() {
	name, state := b.queue.Name, b.verdict.State
	switch {
	case state == Draining:
		b.addManualStep("No action is needed. This command returns when the backlog has drained.", `state == "healthy"`)
	case state == Unknown && !b.verdict.TooNew:
		b.addStep("Check which statistics these credentials can read on this broker.", []string{"doctor"})
	case state == Parked && strings.HasPrefix(name, HoldingPrefix):
		b.addAction("Move the messages back after their queue has recovered.", BuildArgv("undo", []string{name[strings.LastIndex(name, ".")+1:]}), "")
	case state == Parked && b.verdict.Cause == "" && b.queue.Type != "stream" && (b.queue.DeadLetterExchange == nil || ErrorName(name)):
		b.addDeadLetterSteps()
	}
}

func (b *adviceBuilder) addHungConsumerSteps() {
	if slices.Contains(b.verdict.OtherCauses, Scheduled) {
		b.hasBlockedStep = true
		b.addManualStep("The consumers may be holding scheduled messages. Check their logs or ping them, and restart them only if they do not respond.",
			`state != "stalled"`)
		return
	}
	b.addKick("Close the hung connections, so that the broker redelivers their messages.")
}

func (b *adviceBuilder) addScheduledSteps() {
	if b.verdict.Cause == Scheduled {
		b.addManualStep("No action is needed: each message waits for its scheduled time. This command returns when that is no longer so.", `cause != "scheduled"`)
	}
}

func (b *adviceBuilder) addPoisonSteps() {
	obstacle := b.findMoveObstacle()
	if b.queue.SingleActive {
		obstacle = "the queue delivers only to its single active consumer; stop its consumers, then use `forward --park --limit 1`"
	}
	b.addAction("If the consumers' dependencies are available, take out the failing message while they run. "+
		"Then give the queue a delivery limit and a dead-letter exchange.", b.buildQueueArgv("quarantine"), obstacle)
}

func (b *adviceBuilder) addRetrySteps() {
	b.addPeek("Find and fix the failure; more consumers will not help.", "5")
	if len(b.queue.DeadLettersFrom) == 0 && !b.queue.SingleActive && b.findMoveObstacle() == "" && !b.restrictions.IsReadOnly {
		b.addAction("If the same few messages keep coming back, take them out.", b.buildQueueArgv("quarantine"), "")
	}
}

func (b *adviceBuilder) addRejectionSteps() {
	if len(b.queue.DeadLettersTo) == 0 {
		b.addManualStep("Stop the consumers, because the messages that they reject are lost. This command returns when they have stopped.", noConsumersCondition)
		return
	}
	b.addInspect("Group the dead letters by error.", b.queue.DeadLettersTo[0])
}

func (b *adviceBuilder) addFailureSteps() {
	if b.verdict.deadLetterQueue != "" {
		b.addInspect("Group the failed messages by error.", b.verdict.deadLetterQueue)
	} else if len(b.queue.DeadLettersTo) > 0 {
		b.addInspect("Group the dead letters by error.", b.queue.DeadLettersTo[0])
	}
	b.addManualStep("Roll back the last deployment or restore the failing dependency, and replay the dead letters only after that.", recoveredCondition)
}

func (b *adviceBuilder) addFlappingSteps() {
	const why = "Check the consumers' logs for crashes and for the consumer timeout."
	prefetch, _ := b.queue.Prefetch()
	count := b.suggestPrefetch()
	switch {
	case prefetch >= minReduciblePrefetch:
		count = max(1, min(count, prefetch/prefetchDecreaseFactor))
	case prefetch > 0:
		b.addManualStep(why, recoveredCondition)
		return
	}
	b.addPrefetch(why+" A lower prefetch reduces their memory use and the redeliveries.", count)
}

func (b *adviceBuilder) addShardSteps() {
	shardCount := minAdvisedShards
	if inRate, outRate := b.verdict.InRate, b.verdict.OutRate; inRate != nil && outRate != nil && *outRate > 0 {
		shardCount = int(max(minAdvisedShards, min(maxAdvisedShards, math.Ceil(shardHeadroom**inRate / *outRate))))
	}
	flags := []string{"--key", "routing_key", "--dry-run"}
	var shardNames []string
	for i := range shardCount {
		shardNames = append(shardNames, fmt.Sprintf("%s.shard-%d", b.queue.Name, i))
		flags = append(flags, "--to", shardNames[i])
	}
	obstacle := "the shards must exist and this queue must have no consumers; declare " + text.FormatList(shardNames, maxAdvisedShards) +
		" first, and move the consumers to them"
	if b.queue.Exclusive {
		obstacle = b.findReadObstacle(b.queue)
	}
	b.addAction("Shard the queue by the key whose order matters, with one consumer for each shard.", b.buildQueueArgv("forward", flags...), obstacle)
}

func (b *adviceBuilder) addDeadLetterSteps() {
	b.addInspect("Group the dead letters by error.", b.queue.Name)
	b.addAction("After the cause is fixed, move them back to their queues.", b.buildQueueArgv("replay"), b.findMoveObstacle())
}

func (b *adviceBuilder) addAbandonedSteps() {
	const why = "If its subscriber will not return, unbind or delete the queue, or limit it with a max-length or expires policy."
	if b.findReadObstacle(b.queue) != "" {
		b.addManualStep(why, "ready == 0")
		return
	}
	b.addStep(why+" This command shows what it contains.", b.buildQueueArgv("peek", "--limit", "5"))
}

func (b *adviceBuilder) addKick(why string) {
	b.addAction(why, b.buildQueueArgv("kick"), b.findKickObstacle())
}

func (b *adviceBuilder) addPark(why string, flags ...string) {
	b.addAction(why, b.buildQueueArgv("forward", append([]string{"--park"}, flags...)...), b.findMoveObstacle())
}

func (b *adviceBuilder) addScale(why string) {
	instanceCount := scaleFactor * max(1, b.queue.Instances())
	b.addAction(why, BuildArgv("scale", []string{b.queue.Name, strconv.Itoa(instanceCount)}), b.findScaleObstacle())
}

func (b *adviceBuilder) addPrefetch(why string, count int) {
	if b.verdict.SuggestedPrefetch == nil {
		b.verdict.SuggestedPrefetch = new(int64(count))
	}
	b.addAction(why, BuildArgv("prefetch", []string{b.queue.Name, strconv.Itoa(count)}), b.findPrefetchObstacle())
}

// addPeek adds a peek at up to limit messages. A peek reads only ready messages.
func (b *adviceBuilder) addPeek(why, limit string) {
	obstacle := b.findReadObstacle(b.queue)
	if obstacle == "" && b.queue.Ready != nil && *b.queue.Ready == 0 {
		b.addManualStep(why+" The consumers hold every message, so read their logs, or stop them first and run `spillway peek`.", recoveredCondition)
		return
	}
	b.addGuardedStep(why, b.buildQueueArgv("peek", "--limit", limit), obstacle)
}

// addInspect adds a scan of the queue called name, which the snapshot need not contain.
func (b *adviceBuilder) addInspect(why, name string) {
	target := b.queue
	if name != target.Name {
		target = &Queue{}
		index := slices.IndexFunc(b.snapshot.Queues, func(q Queue) bool { return q.Name == name && q.Vhost == b.queue.Vhost })
		if index >= 0 {
			target = &b.snapshot.Queues[index]
		}
	}
	b.addGuardedStep(why, BuildArgv("inspect", []string{name}), b.findReadObstacle(target))
}

// suggestPrefetch returns the number of messages that one consumer completes in about a second.
func (b *adviceBuilder) suggestPrefetch() int {
	if b.verdict.OutRate == nil || b.queue.Consumers == nil {
		return prefetchIncrement
	}
	consumerRate := *b.verdict.OutRate / float64(max(1, *b.queue.Consumers))
	return int(min(max(1, math.Ceil(consumerRate/prefetchIncrement))*prefetchIncrement, maxSuggestedPrefetch))
}
