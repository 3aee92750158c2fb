package scorecard

// The parameters, in seconds, of the QueueIsGrowing alert of the RabbitMQ cluster operator
// (observability/prometheus/rules/rabbitmq-per-object/queue-is-growing.yml in rabbitmq/cluster-operator).
// It fires when the 10-minute mean depth has exceeded its value of a minute earlier by more than one message, for 10 minutes.
const (
	// scrapeInterval is that of the operator's ServiceMonitor. The rule is evaluated at every scrape.
	scrapeInterval                                   = 15
	averagingWindow, comparisonOffset, pendingPeriod = 600, 60, 600
	minMeanGrowth                                    = 1 // messages
)

// evaluateQueueIsGrowing returns whether the alert fires at each scrape from second 0 to duration.
func evaluateQueueIsGrowing(countMessages func(second int) int, duration int) []bool {
	computeMeanDepth := func(end int) float64 {
		var sum, scrapeCount float64
		for second := end; second > end-averagingWindow && second >= 0; second -= scrapeInterval {
			sum += float64(countMessages(second))
			scrapeCount++
		}
		return sum / scrapeCount
	}
	isFiring := make([]bool, duration/scrapeInterval+1)
	pendingSince := comparisonOffset
	for second := comparisonOffset; second <= duration; second += scrapeInterval {
		if computeMeanDepth(second)-computeMeanDepth(second-comparisonOffset) <= minMeanGrowth {
			pendingSince = second + scrapeInterval
		}
		isFiring[second/scrapeInterval] = second-pendingSince >= pendingPeriod
	}
	return isFiring
}
