package diagnose

import (
	"cmp"
	"math"
	"slices"
)

// interval is the change between two consecutive samples.
type interval struct {
	end     int64 // Unix milliseconds
	seconds float64

	published, acked, completed, delivered, redelivered, polled float64
	// arrived is published, plus the arrivals that only the depth shows.
	arrived float64

	isDeadLetterTarget      bool
	undercountsRedeliveries bool // a quorum queue on RabbitMQ 3

	// Depth and unacked count at the start, at the end, and at the next sample.
	startDepth, depth, nextDepth       float64
	startUnacked, unacked, nextUnacked float64
}

// series is a list of intervals, oldest first.
type series []interval

// selector returns one quantity of an interval.
type selector func(*interval) float64

// predicate tests one interval.
type predicate func(*interval) bool

func getArrived(v *interval) float64        { return v.arrived }
func getPublished(v *interval) float64      { return v.published }
func getCompleted(v *interval) float64      { return v.completed }
func getDelivered(v *interval) float64      { return v.delivered }
func getRedelivered(v *interval) float64    { return v.redelivered }
func getCompletionRate(v *interval) float64 { return v.completed / v.seconds }
func getDepth(v *interval) float64          { return v.depth }
func getUnacked(v *interval) float64        { return v.unacked }

func hasRedeliveries(v *interval) bool { return v.redelivered > 0 }
func hasDeliveries(v *interval) bool   { return v.delivered > 0 }
func hasNoCompletion(v *interval) bool { return v.completed == 0 }

// isSilent reports an interval in which the queue had work and completed none.
func isSilent(v *interval) bool {
	return v.completed == 0 && (v.delivered > 0 || v.depth > 0 && v.nextDepth > 0)
}

// rateSummary holds mean rates over a series, in messages per second.
type rateSummary struct {
	seconds               float64
	in, out, net          float64
	redelivered, rejected float64
	polled                float64
	// uncounted and dropped are the arrivals and the departures that no counter includes.
	uncounted, dropped float64
}

// summarizeRates balances the counters against the depth. The depth is read up to one sample later than the
// counters, so its change is known only as a range, and the counters are used as far as they fit that range.
func (s series) summarizeRates() rateSummary {
	var rates rateSummary
	var published, completed, acked, delivered, redelivered, growth, laterGrowth, unackedGrowth, laterUnackedGrowth float64
	for i := range s {
		v := &s[i]
		rates.seconds += v.seconds
		rates.polled += v.polled
		published += v.published
		completed += v.completed
		acked += v.acked
		delivered += v.delivered
		redelivered += v.redelivered
		growth += v.depth - v.startDepth
		laterGrowth += v.nextDepth - v.depth
		unackedGrowth += v.unacked - v.startUnacked
		laterUnackedGrowth += v.nextUnacked - v.unacked
	}
	if rates.seconds == 0 {
		return rates
	}
	rejected := max(0, delivered-redelivered-acked-max(unackedGrowth, laterUnackedGrowth, 0))
	// A delivery that did not leave the queue was not rejected. A scan requeued it, or the broker did not count its redelivery.
	if published > 0 && !s[0].isDeadLetterTarget {
		computeResidual := func(removed float64) float64 {
			return min(math.Abs(published-completed-growth-removed), math.Abs(published-completed-laterGrowth-removed))
		}
		removed := min(rejected, max(0, published-completed-min(growth, laterGrowth)))
		if s[0].undercountsRedeliveries && completed == 0 && computeResidual(0) < computeResidual(rejected)/2 {
			removed = 0
		}
		if redelivered > 0 || s[0].undercountsRedeliveries {
			redelivered += rejected - removed
		}
		rejected = removed
	}
	counted := published - completed - rejected
	net := min(max(counted, min(growth, laterGrowth)), max(growth, laterGrowth))
	rates.uncounted, rates.dropped = max(0, net-counted)/rates.seconds, max(0, counted-net)/rates.seconds
	rates.in, rates.out, rates.net = published/rates.seconds+rates.uncounted, completed/rates.seconds, net/rates.seconds
	rates.redelivered, rates.rejected, rates.polled = redelivered/rates.seconds, rejected/rates.seconds, rates.polled/rates.seconds
	return rates
}

// takeLast returns the shortest suffix that covers the given seconds, or all of s.
func (s series) takeLast(seconds float64) series {
	i := len(s)
	for ; i > 0 && seconds > 1; i-- {
		seconds -= s[i-1].seconds
	}
	return s[i:]
}

// takeLastWhile returns the longest suffix whose intervals all match.
func (s series) takeLastWhile(matches predicate) series {
	i := len(s)
	for i > 0 && matches(&s[i-1]) {
		i--
	}
	return s[i:]
}

// dropSuffix returns the intervals before suffix, which must be a suffix of s.
func (s series) dropSuffix(suffix series) series { return s[:len(s)-len(suffix)] }

// sliceByTime returns the intervals that end after from and no later than to, in Unix milliseconds.
func (s series) sliceByTime(from, to int64) series {
	findIndex := func(t int64) int {
		i, _ := slices.BinarySearchFunc(s, t+1, func(v interval, t int64) int { return cmp.Compare(v.end, t) })
		return i
	}
	return s[findIndex(from):findIndex(to)]
}

// findRuns returns each maximal run of consecutive intervals that match.
func (s series) findRuns(matches predicate) []series {
	var runs []series
	for i := 0; i < len(s); i++ {
		start := i
		for i < len(s) && matches(&s[i]) {
			i++
		}
		if i > start {
			runs = append(runs, s[start:i])
		}
	}
	return runs
}

// splitBlocks divides s into blocks of at least the given seconds, newest first. It omits a shorter remainder.
func (s series) splitBlocks(seconds float64) []series {
	blocks := make([]series, 0, len(s))
	for len(s) > 0 {
		block := s.takeLast(seconds)
		if s = s.dropSuffix(block); len(s) > 0 || block.sumSeconds() >= seconds-1 {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

func (s series) sum(get selector) (total float64) {
	for i := range s {
		total += get(&s[i])
	}
	return total
}

func (s series) countMatches(matches predicate) (count int) {
	for i := range s {
		if matches(&s[i]) {
			count++
		}
	}
	return count
}

func (s series) findMax(get selector) (maximum float64) {
	for i := range s {
		maximum = max(maximum, get(&s[i]))
	}
	return maximum
}

func (s series) sumSeconds() float64 { return s.sum(func(v *interval) float64 { return v.seconds }) }

// computeRate returns the mean per second, or 0 for an empty series.
func (s series) computeRate(get selector) float64 {
	if len(s) == 0 {
		return 0
	}
	return s.sum(get) / s.sumSeconds()
}

func (s series) startMillis() int64 { return s[0].end - int64(s[0].seconds*1000) }

func (s series) endMillis() int64 { return s[len(s)-1].end }

// countBackArrivals returns how long before the end of s the last count messages began to arrive,
// and how many of them arrived before the start of s.
func (s series) countBackArrivals(count float64) (seconds, earlierCount float64) {
	for i := len(s) - 1; i >= 0 && count > 0; i-- {
		seconds += s[i].seconds * min(1, count/s[i].arrived)
		count -= s[i].arrived
	}
	return seconds, max(0, count)
}
