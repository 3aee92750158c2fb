package diagnose

import "slices"

// classifyStreamLag applies when a consumer of a stream has stopped or falls behind.
func classifyStreamLag(f *features) *assessment {
	if f.Type != "stream" || len(f.history) == 0 {
		return nil
	}
	a := &assessment{state: Slow, cause: StreamLag, notes: []message{describeStream}}
	if stalled := f.listStalledStreamConsumers(); len(stalled) > 0 {
		a.summary, a.span = describeStalledStreamConsumers, f.history.takeLast(findMaxNoAckSeconds(stalled))
		return a
	}
	if _, lagging := f.measureStreamLag(); len(lagging) > 0 {
		a.summary = describeStreamLag
		return a
	}
	return nil
}

// classifyUncountedConsumers applies when only the depth is known, because the clients use a protocol that has no counters.
func classifyUncountedConsumers(f *features) *assessment {
	if !f.DepthOnly || !f.hasUncountedConsumer() {
		return nil
	}
	a := classifyByDepthOnly(f)
	if a.state == Unknown {
		// Without ready messages or growth, the depth is the messages in flight.
		window := f.history.takeLast(coarseSampleSeconds)
		isGrowing := len(window) > 0 && f.getDepth() > smallDepth+(1+minorShare)*window[0].startDepth
		if toFloat(f.Ready) < minEventCount && !isGrowing {
			a = &assessment{state: Healthy, summary: describeKeepingUp}
		} else if window.sumSeconds() >= minWindowSeconds {
			a.summary = describeUncountedConsumers
		}
	}
	a.notes = append(a.notes, describeUncountedConsumers)
	return a
}

// classifyConsumerTimeout applies when the broker requeues jobs at the consumer timeout, and none completes.
func classifyConsumerTimeout(f *features) *assessment {
	loop := f.findTimeoutLoop()
	if len(loop) == 0 || f.getDepth() == 0 {
		return nil
	}
	return &assessment{state: Stalled, cause: ConsumerTimeout, summary: describeTimeoutLoop, span: loop,
		notes: []message{describeLastCompletion, describeDropping}}
}

// classifyNoActiveConsumer applies when a single-active-consumer queue delivers to none of its consumers.
// It ignores Consumer.Standby, because the broker does not always update that flag for a quorum queue.
func classifyNoActiveConsumer(f *features) *assessment {
	if !f.SingleActive || toFloat(f.Consumers) == 0 || toFloat(f.Ready) == 0 || toFloat(f.Unacked) > 0 {
		return nil
	}
	idle := f.history.takeLastWhile(func(v *interval) bool { return v.completed+v.delivered+v.unacked == 0 && v.depth > 0 })
	if idle.sumSeconds() < minWindowSeconds {
		return nil
	}
	// The samples do not yet show the deliveries to consumers that have just connected.
	isEstablished := func(c Consumer) bool {
		return c.Connection != "" && (c.Since == nil || f.snapshot.At.Sub(*c.Since).Seconds() > sampleLagSeconds)
	}
	if !slices.ContainsFunc(f.ConsumerDetails, isEstablished) {
		return nil
	}
	return &assessment{state: Stalled, cause: NoActiveConsumer, summary: describeNoActiveConsumer, span: idle,
		notes: []message{describeLastCompletion, describeDropping}}
}

// classifySomeConsumersHung applies when some consumers hold messages and ack none while the others work.
func classifySomeConsumersHung(f *features) *assessment {
	if f.SingleActive || f.recent.out == 0 {
		return nil
	}
	hung := f.listHungConsumers()
	if len(hung) == 0 {
		return nil
	}
	a := &assessment{state: Slow, cause: SomeConsumersHung, summary: describeSomeConsumersHung,
		span: f.history.takeLast(findMaxNoAckSeconds(hung)), notes: []message{describeHungConnections}}
	backlog := classifyBacklog(f)
	if backlog == nil {
		return a
	}
	// The hung consumers explain a loss of capacity, but not a rise in arrivals or a loss of messages.
	if backlog.state == Surge || backlog.cause == Overflowing {
		backlog.addCause(SomeConsumersHung, describeSomeConsumersHung)
		backlog.notes = append(backlog.notes, describeHungConnections)
		return backlog
	}
	a.rates = backlog.rates
	a.notes = append(a.notes, describeTrend)
	return a
}

func findMaxNoAckSeconds(consumers []Consumer) (seconds float64) {
	for _, c := range consumers {
		seconds = max(seconds, c.Activity.NoAckSeconds)
	}
	return seconds
}

// listHungClients returns the values of Verdict.HungConnections and Verdict.hungChannels.
func listHungClients(f *features, v *Verdict) (connections, channels []string) {
	if v.Cause != SomeConsumersHung && !slices.Contains(v.OtherCauses, SomeConsumersHung) {
		return nil, nil
	}
	for _, c := range f.listHungConsumers() {
		connections = append(connections, c.Connection)
		channels = append(channels, c.Channel)
	}
	slices.Sort(connections)
	return slices.Compact(connections), channels
}
