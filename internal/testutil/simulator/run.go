// Package simulator is a deterministic discrete-event model of a FIFO queue, its consumers and the broker's statistics.
// Times and durations are seconds, counted from Epoch.
package simulator

import (
	"math"
	"sort"
)

// Job is one message. Size is its processing time in units of Config.JobSeconds.
type Job struct{ ArrivalTime, Size float64 }

// Config describes a queue and its consumers. Each consumer processes one job at a time, and acks it on completion.
type Config struct {
	Name                    string
	ConsumerCount, Prefetch int
	// JobSeconds is the processing time of a job of size 1.
	JobSeconds float64
	// CounterLag is how long before a sample's timestamp its counters were read. DepthLag is how much older than them its depth is:
	// on RabbitMQ 3.13 and 4.2 a change reaches the depth series up to one step after it reaches the counters.
	CounterLag, DepthLag int
}

// Capacity is the completion rate, in jobs of size 1 per second, while every consumer is busy.
func (c Config) Capacity() float64 { return float64(c.ConsumerCount) / c.JobSeconds }

// SpeedChange multiplies the speed of every consumer by Factor from Start to End. A Factor of 0 is a hang. The zero value changes nothing.
type SpeedChange struct{ Start, End, Factor float64 }

// computeCompletionTime returns when a job that starts at start, and takes duration at normal speed, completes.
func (s SpeedChange) computeCompletionTime(start, duration float64) float64 {
	if start >= s.End || start+duration <= s.Start {
		return start + duration
	}
	slowStart := max(start, s.Start)
	remaining := duration - (slowStart - start)
	processedWhileSlow := (s.End - slowStart) * s.Factor
	if remaining < processedWhileSlow {
		return slowStart + remaining/s.Factor
	}
	return s.End + remaining - processedWhileSlow
}

// Run is the result of a simulation.
type Run struct {
	Config Config
	// MaxWait is the longest time from the arrival of a job to the start of its processing.
	MaxWait float64

	consumers []consumerLog
	// Element i of each series is the total at second i.
	published, delivered, acked []int32
	// oldestArrival[i] is the arrival time of the oldest job that has not started at second i, or +Inf.
	oldestArrival []float64
}

// consumerLog holds the delivery and ack times of one consumer, in ascending order.
type consumerLog struct{ deliveryTimes, ackTimes []float64 }

// findCreditTime returns the time from which the consumer holds fewer than prefetch messages.
func (c *consumerLog) findCreditTime(prefetch int) float64 {
	if len(c.ackTimes) < prefetch {
		return 0
	}
	return c.ackTimes[len(c.ackTimes)-prefetch]
}

// countUntil returns the number of ascending times that are at most limit.
func countUntil(times []float64, limit int) int64 {
	return int64(sort.Search(len(times), func(i int) bool { return times[i] > float64(limit) }))
}

// Simulate processes jobs, which must be sorted by arrival time, and keeps statistics for seconds 0 to duration.
// As in RabbitMQ, each job goes to the next consumer in round-robin order that holds fewer messages than its prefetch.
func Simulate(config Config, jobs []Job, change SpeedChange, duration int) *Run {
	run := &Run{
		Config: config, consumers: make([]consumerLog, config.ConsumerCount), oldestArrival: make([]float64, duration+1),
		published: make([]int32, duration+1), delivered: make([]int32, duration+1), acked: make([]int32, duration+1),
	}
	for i := range run.consumers {
		expectedCount := len(jobs)/config.ConsumerCount*9/8 + 16
		run.consumers[i] = consumerLog{make([]float64, 0, expectedCount), make([]float64, 0, expectedCount)}
	}
	creditTimes := make([]float64, config.ConsumerCount)
	var consumerIndex, nextSecond int
	var deliveryTime float64
	for _, job := range jobs {
		if job.ArrivalTime > float64(duration) {
			break
		}
		consumerIndex, deliveryTime = selectConsumer(creditTimes, consumerIndex, max(deliveryTime, job.ArrivalTime))
		consumer := &run.consumers[consumerIndex]
		startTime := max(deliveryTime, consumer.findCreditTime(1))
		ackTime := change.computeCompletionTime(startTime, job.Size*config.JobSeconds)
		consumer.deliveryTimes = append(consumer.deliveryTimes, deliveryTime)
		consumer.ackTimes = append(consumer.ackTimes, ackTime)
		creditTimes[consumerIndex] = consumer.findCreditTime(config.Prefetch)
		run.MaxWait = max(run.MaxWait, startTime-job.ArrivalTime)
		countEvent(run.published, job.ArrivalTime)
		countEvent(run.delivered, deliveryTime)
		countEvent(run.acked, ackTime)
		for ; nextSecond <= duration && float64(nextSecond) < startTime; nextSecond++ {
			run.oldestArrival[nextSecond] = job.ArrivalTime
		}
	}
	for ; nextSecond <= duration; nextSecond++ {
		run.oldestArrival[nextSecond] = math.Inf(1)
	}
	for i := 1; i <= duration; i++ {
		run.published[i] += run.published[i-1]
		run.delivered[i] += run.delivered[i-1]
		run.acked[i] += run.acked[i-1]
	}
	return run
}

// selectConsumer returns the first consumer after previousIndex that has credit at readyTime, or else the one that gets credit first.
func selectConsumer(creditTimes []float64, previousIndex int, readyTime float64) (index int, deliveryTime float64) {
	earliestIndex := previousIndex
	index = previousIndex
	for range creditTimes {
		index++
		if index == len(creditTimes) {
			index = 0
		}
		if creditTimes[index] <= readyTime {
			return index, readyTime
		}
		if creditTimes[index] < creditTimes[earliestIndex] {
			earliestIndex = index
		}
	}
	return earliestIndex, creditTimes[earliestIndex]
}

func countEvent(counts []int32, eventTime float64) {
	if eventTime <= float64(len(counts)-1) {
		counts[int(math.Ceil(eventTime))]++
	}
}

// Duration is the last second for which the run has statistics.
func (r *Run) Duration() int { return len(r.published) - 1 }

// CountMessages returns the number of ready and unacked messages at a second.
func (r *Run) CountMessages(second int) int { return int(r.published[second] - r.acked[second]) }

// MeasureWait returns how long, at a second, the oldest job that has not started has waited.
func (r *Run) MeasureWait(second int) float64 { return max(0, float64(second)-r.oldestArrival[second]) }
