package diagnose

import (
	"slices"
	"strings"
	"time"
)

// UnroutableStats is the statistics of a vhost that drops messages because no binding matches them.
type UnroutableStats struct {
	Vhost string `json:"vhost"`
	// Dropped is the history of the vhost's drop counter, oldest first.
	Dropped []CounterSample `json:"dropped"`
	// Exchanges has the exchanges that received messages in the last minute.
	Exchanges []ExchangeCounts `json:"exchanges,omitempty"`
	// Publishers has the names of the connections whose messages are dropped.
	Publishers []string `json:"publishers,omitempty"`
}

// CounterSample is the value of a counter at one time.
type CounterSample struct {
	At    int64 `json:"at"` // Unix milliseconds
	Count int64 `json:"count"`
}

// ExchangeCounts is the traffic of an exchange in one period. RoutedCount counts a message once for each queue that receives it.
type ExchangeCounts struct {
	Name           string `json:"name"`
	PublishedCount int64  `json:"published"`
	RoutedCount    int64  `json:"routed"`
}

// dropEpisode is the period, up to the newest sample, in which a vhost has dropped messages at its present rate.
type dropEpisode struct {
	start        time.Time
	seconds      float64
	droppedCount float64
	// isNew is set if the episode began within the history. Otherwise it covers the whole history.
	isNew bool
}

// findDropEpisode returns the current episode of stats, and false if there are too few drops or they are intended.
func findDropEpisode(stats UnroutableStats) (dropEpisode, bool) {
	samples := removeCounterResets(stats.Dropped)
	if len(samples) < 2 || dropsOnlyBroadcasts(stats.Exchanges) {
		return dropEpisode{}, false
	}
	first, last := samples[0], samples[len(samples)-1]
	onset := samples[findRateIncreaseIndex(samples)]
	countBefore, countAfter := onset.Count-first.Count, last.Count-onset.Count
	// The counts are compared too, because the latest of a series of periodic bursts is also a rate increase.
	isNew := onset.At > first.At && countAfter > countBefore &&
		computeCounterRate(onset, last) > minDropRateIncrease*computeCounterRate(first, onset)
	if !isNew {
		onset = first
	}
	episode := dropEpisode{start: time.UnixMilli(onset.At).UTC(), seconds: float64(last.At-onset.At) / 1000,
		droppedCount: float64(last.Count - onset.Count), isNew: isNew}
	return episode, episode.droppedCount >= minDroppedCount
}

// removeCounterResets returns samples with strictly increasing times and a count that starts at 0 and never decreases.
func removeCounterResets(samples []CounterSample) []CounterSample {
	var result []CounterSample
	for i, sample := range samples {
		if i == 0 {
			result = append(result, CounterSample{At: sample.At})
			continue
		}
		if previous := result[len(result)-1]; sample.At > previous.At {
			result = append(result, CounterSample{At: sample.At, Count: previous.Count + max(0, sample.Count-samples[i-1].Count)})
		}
	}
	return result
}

// findRateIncreaseIndex returns the index of the sample that is furthest below the line from the first sample to the last.
func findRateIncreaseIndex(samples []CounterSample) int {
	first := samples[0]
	meanRate := computeCounterRate(first, samples[len(samples)-1])
	index, maxDeficit := 0, 0.0
	for i, sample := range samples[:len(samples)-1] {
		deficit := meanRate*float64(sample.At-first.At)/1000 - float64(sample.Count-first.Count)
		if deficit > maxDeficit {
			index, maxDeficit = i, deficit
		}
	}
	return index
}

func computeCounterRate(from, to CounterSample) float64 {
	return float64(to.Count-from.Count) * 1000 / float64(to.At-from.At)
}

// isBroadcast reports whether the exchange carries Celery's events or control messages, for which a subscriber is optional.
func (e ExchangeCounts) isBroadcast() bool {
	return e.Name == "celeryev" || strings.HasSuffix(e.Name, ".pidbox")
}

// isDropping reports whether the exchange routed fewer messages than it received. One channel reports both counters together.
func (e ExchangeCounts) isDropping() bool {
	return e.RoutedCount < e.PublishedCount && !e.isBroadcast()
}

func dropsOnlyBroadcasts(exchanges []ExchangeCounts) bool {
	return slices.ContainsFunc(exchanges, ExchangeCounts.isBroadcast) && !slices.ContainsFunc(exchanges, ExchangeCounts.isDropping)
}
