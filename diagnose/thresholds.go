package diagnose

import "time"

// The broker's statistics.
const (
	// sampleSeconds is the interval of the broker's fine samples.
	sampleSeconds = 5.0
	// coarseSampleSeconds is the interval of the samples that the broker keeps for an hour.
	coarseSampleSeconds = 60.0
	// fineHistorySeconds is how long the broker keeps its fine samples.
	fineHistorySeconds = 600.0
	// sampleLagSeconds is the longest time by which the samples trail the live depth.
	sampleLagSeconds = 12.0
	// staleSeconds is the age above which statistics give no verdict. The evidence reports an age above a third of it.
	staleSeconds = 60.0
	// counterJitter is the relative error of a counter over a few samples, caused by unsynchronized collectors.
	counterJitter = 0.1
	// spikeFactor and spikeMessages bound a plausible reading: at most spikeFactor times the adjacent traffic, plus spikeMessages.
	spikeFactor   = 20.0
	spikeMessages = 1000.0
	// maxPlausibleRate is more messages per second than one queue can receive.
	maxPlausibleRate = 1e6
	// messageOverheadBytes is the disk space of a message's properties and index entry.
	messageOverheadBytes = 200.0
	// defaultConsumerTimeoutSeconds is the broker's default consumer_timeout.
	defaultConsumerTimeoutSeconds = 1800.0
)

// Windows and statistical significance.
const (
	// minWindowSeconds is the shortest window for a rate or a stall. It covers three samples, so one skipped sample decides nothing.
	minWindowSeconds = 14.0
	// driftSeconds is the longest time scale at which variance is measured. An hour of history has enough blocks of this length.
	driftSeconds = 240.0
	// minEventCount is the fewest messages that count as evidence.
	minEventCount = 3.0
	// minRateCount is the fewest completions that give a usable rate. By chance, none of that many expected completions
	// occurs once in 3,000 windows.
	minRateCount = 8.0
	// minZScore is the number of standard deviations at which a difference is significant.
	minZScore = 2.0
	// minChangeDeviance is the deviance, in units of the dispersion, at which a change point is significant. It is higher than
	// minZScore squared because every sample is a candidate.
	minChangeDeviance = 10.0
	// minDispersion is the lowest variance-to-mean ratio that is assumed. Paced traffic is smoother than Poisson traffic, whose ratio is 1.
	minDispersion = 0.25
	// burstyVariation is the coefficient of variation of arrivals, beyond that of Poisson traffic, above which traffic is bursty.
	burstyVariation = 0.25
	// highQuantile stands in for a maximum that one outlier must not set.
	highQuantile = 0.9
	// precedentFactor is how many times an earlier harmless backlog or ack gap must be exceeded before a new one is unusual.
	precedentFactor = 2.0
	// dominantRatio is the factor by which one rate dominates another: batch over pause, or arrivals over completions.
	dominantRatio = 2.5
	// minorShare is the share of the traffic above which a side effect, such as redelivery, matters.
	minorShare = 0.3
)

// Backlogs.
const (
	// backlogWaitSeconds is the wait below which a stable depth is not a backlog.
	backlogWaitSeconds = 10.0
	// forecastSeconds is how far ahead a growing backlog is projected. It is an incident if its wait exceeds max_wait by then.
	forecastSeconds = 600.0
	// surgeRatio is the least factor by which arrivals exceed their baseline in a surge.
	surgeRatio = 1.6
	// slowdownRatio is the largest ratio of capacity to earlier peak throughput in a slowdown. A flood alone can cost the rest, by loading the broker.
	slowdownRatio = 0.7
	// minPeriodSeconds is the shortest period of a scheduled job. More frequent batches are the normal shape of the traffic.
	minPeriodSeconds = 20.0
	// maxHandlerSeconds is the longest time in flight that is assumed when prefetch does not limit the unacked count.
	maxHandlerSeconds = 120.0
	// unboundedPrefetch is the prefetch from which a consumer takes practically the whole backlog.
	unboundedPrefetch = 1000
	// largePrefetch is the prefetch from which consumers can hoard minutes of work.
	largePrefetch = 100
	// smallPrefetch is the prefetch up to which a consumer idles for a round trip between messages.
	smallPrefetch = 2
	// hotShardShare is the share of a shard group's backlog that makes one shard hot, in a group of at least minShardCount queues.
	hotShardShare = 0.8
	minShardCount = 3
	// smallDepth is the depth up to which a queue without usable counters is assumed to hold only messages in flight.
	smallDepth = 50.0
)

// Stalls.
const (
	// maxSilenceSeconds is the time without a completion after which a queue with no known job length is stalled.
	maxSilenceSeconds = 300.0
	// failureWindowSeconds is the window in which redeliveries and rejections are counted.
	failureWindowSeconds = 30.0
	// flappingWindowSeconds is the window in which repeated consumer restarts are counted.
	flappingWindowSeconds = 90.0
	// deployRedeliveryFactor is the most redeliveries that one deploy causes, as a multiple of the total prefetch.
	deployRedeliveryFactor = 1.75
)

// Individual consumers.
const (
	// MinNoAckSeconds is the shortest time for which a hung consumer has sent no ack. It exceeds a garbage collection pause or a reconnect.
	MinNoAckSeconds = 20.0
	// minPeerCompletionCount is the number of messages that each other consumer completes while a hung one completes none.
	// A job of that many times the mean length is rare even in heavy-tailed work.
	minPeerCompletionCount = 30.0
	// timeoutCheckSeconds is the interval at which the broker checks the consumer timeout.
	timeoutCheckSeconds = 60.0
)

// Findings.
const (
	// minDroppedCount, in messages, excludes the few that are dropped while a subscriber reconnects or after an RPC caller has left.
	minDroppedCount = 20
	// minDropRateIncrease is the ratio of the drop rate after the onset to the rate before it at which the drops are a new fault.
	minDropRateIncrease = 4
	// minRunQueuePerProcessor is the number of runnable processes per CPU at which each waits several times as long as it runs.
	minRunQueuePerProcessor = 4
	// minConnectionChurnRate is the connections per second from which RabbitMQ's documentation considers churn high.
	minConnectionChurnRate = 100.0
	// minSlowedQueueCount is the fewest unrelated queues whose simultaneous slowdown is unlikely to be chance.
	minSlowedQueueCount = 3
	// maxOnsetSpreadSeconds is the largest difference between simultaneous onsets. Each is known to within one coarse sample.
	maxOnsetSpreadSeconds = 2 * coarseSampleSeconds
)

// Queue groups.
const (
	// minOutcomeWindowSeconds is the shortest window for a failure ratio. The samples of two queues can be offset by one interval,
	// which must stay a minor share of the window.
	minOutcomeWindowSeconds = 20.0
	// minRatioSampleCount is the number of distinct messages at which the standard error of a failure ratio is at most 0.05.
	minRatioSampleCount = 100.0
)

// Tracking and output.
const (
	// debounceSeconds is how long a new verdict must last before it replaces an incident. It spans two samples.
	debounceSeconds = 7.0
	// debounceAgeShare and maxDebounceSeconds extend that time for an older incident, which has had more chances to be misread.
	debounceAgeShare   = 0.2
	maxDebounceSeconds = 60.0
	// harmHorizonSeconds is the longest time to a limit that the evidence reports.
	harmHorizonSeconds = 6 * 3600.0
)

// Order of verdicts.
const (
	// oldIncidentAge separates a current incident from one that the operators have probably seen. It is the length of the broker's history.
	oldIncidentAge = time.Hour
	// minOldIncidentHistory is the shortest history that shows an incident without a start time to be old: half of the 5 s samples.
	minOldIncidentHistory = 5 * time.Minute
)
