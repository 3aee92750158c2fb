package diagnose

import "slices"

// A stream's depth includes the messages that were already read, so it shows arrivals but no backlog.

// getAppended uses the depth only if the publish counter omits the publishers, as it does for the stream protocol.
func getAppended(v *interval) float64 {
	if v.published > 0 {
		return v.published
	}
	return max(0, v.depth-v.startDepth)
}

func (c Consumer) hasFullPrefetch() bool {
	return c.Prefetch > 0 && toFloat(c.Unacked) >= float64(c.Prefetch)
}

// listStalledStreamConsumers returns the AMQP 0-9-1 consumers that have stopped acking while the stream has more messages for them.
func (f *features) listStalledStreamConsumers() []Consumer {
	return slices.DeleteFunc(f.listSuspectConsumers(), func(c Consumer) bool {
		unreadCount := f.history.takeLast(c.Activity.NoAckSeconds).sum(getAppended)
		// With a prefetch of 1, a full prefetch may be a long job on the newest message.
		if c.Prefetch > 1 && len(f.Samples) > 0 {
			unreadCount = max(unreadCount, toFloat(f.Ready)-float64(f.Samples[len(f.Samples)-1].Delivered))
		}
		return !c.hasFullPrefetch() || unreadCount < minPeerCompletionCount
	})
}

// measureStreamLag returns the lag in messages of the consumers that fall behind by more than Limits.MaxWait, and those consumers.
func (f *features) measureStreamLag() (lagCount float64, lagging []Consumer) {
	appendRate := f.history.takeLast(coarseSampleSeconds).computeRate(getAppended)
	if appendRate == 0 {
		return 0, nil
	}
	minLagCount := max(minPeerCompletionCount, f.limits.MaxWait.Seconds()*appendRate)
	countedLag := f.estimateCountedLag()
	for _, c := range f.ConsumerDetails {
		consumerLag := 0.0
		if c.hasFullPrefetch() {
			consumerLag = countedLag
		} else if c.Offsets != nil && f.isFallingBehind(c) {
			consumerLag = float64(c.Offsets.Lag)
		}
		if consumerLag > minLagCount {
			lagCount = max(lagCount, consumerLag)
			lagging = append(lagging, c)
		}
	}
	return lagCount, lagging
}

// isFallingBehind reports whether a stream protocol consumer has read fewer messages than were appended since it connected.
// A consumer that replays the stream from an old offset has a large lag too, but reads more than is appended.
func (f *features) isFallingBehind(c Consumer) bool {
	if c.Since == nil {
		return false
	}
	ageSeconds := f.snapshot.At.Sub(*c.Since).Seconds()
	if ageSeconds > f.limits.DrainWithin.Seconds() {
		return true
	}
	return ageSeconds >= MinNoAckSeconds && float64(c.Offsets.ConsumedCount) < f.history.takeLast(ageSeconds).sum(getAppended)
}

// estimateCountedLag returns the mean lag that the AMQP 0-9-1 consumers have accumulated since the newest of them connected.
// It returns 0 if that lag did not grow in the last minute.
func (f *features) estimateCountedLag() float64 {
	window, consumerCount := f.history, 0.0
	for _, c := range f.ConsumerDetails {
		if c.HasNoCounters || c.Standby {
			continue
		}
		consumerCount++
		if c.Since != nil {
			window = window.takeLast(f.snapshot.At.Sub(*c.Since).Seconds() - sampleLagSeconds)
		}
	}
	getLagGrowth := func(v *interval) float64 { return getAppended(v) - v.delivered/consumerCount }
	if consumerCount == 0 || window.takeLast(coarseSampleSeconds).sum(getLagGrowth) <= 0 {
		return 0
	}
	lagCount := 0.0
	for i := range window {
		lagCount = max(0, lagCount+getLagGrowth(&window[i]))
	}
	return lagCount
}
