package diagnose

import "slices"

// buildSeries converts a queue's samples to intervals. It omits counter resets and implausible readings.
func buildSeries(q *Queue) series {
	samples := trimLeadingZeros(q)
	if len(samples) < 2 {
		return nil
	}
	// The live depth is appended as the next reading of the last interval.
	samples = append(slices.Clip(samples), samples[len(samples)-1])
	if live := &samples[len(samples)-1]; q.Ready != nil {
		live.Ready, live.Unacked = *q.Ready, int64(toFloat(q.Unacked))
	}
	interpolateOutliers(samples)

	s := make(series, 0, len(samples))
	for i := 1; i < len(samples)-1; i++ {
		a, b, next := &samples[i-1], &samples[i], &samples[i+1]
		v := interval{
			end: b.At, seconds: float64(b.At-a.At) / 1000,
			published: float64(b.Published - a.Published), acked: float64(b.Acked - a.Acked),
			completed: float64(b.Acked - a.Acked + b.AutoAcked - a.AutoAcked),
			delivered: float64(b.Delivered - a.Delivered), redelivered: float64(b.Redelivered - a.Redelivered),
			polled: float64(b.Polled - a.Polled), isDeadLetterTarget: len(q.DeadLettersFrom) > 0,
			startDepth: float64(a.Ready + a.Unacked), depth: float64(b.Ready + b.Unacked), nextDepth: float64(next.Ready + next.Unacked),
			startUnacked: float64(a.Unacked), unacked: float64(b.Unacked), nextUnacked: float64(next.Unacked),
		}
		// With no consumer to reject them, deliveries without an ack belong to a scan.
		if q.hasNoConsumers() && v.polled == 0 {
			v.delivered = min(v.delivered, v.acked+v.redelivered)
		}
		isReset := min(v.published, v.acked, v.completed-v.acked, v.delivered, v.redelivered, v.polled, v.startDepth, v.depth) < 0
		if v.seconds > 0 && !isReset && (len(s) == 0 || !v.isCounterSpike(&s[len(s)-1], q.isBounded())) {
			s = append(s, v)
		}
	}
	s.inferArrivals()
	return s
}

// trimLeadingZeros omits the samples from before the queue existed or its node started, which the broker reports as zeros.
func trimLeadingZeros(q *Queue) []Sample {
	samples := q.Samples
	// Without counters, an empty queue also reads as zeros.
	for !q.DepthOnly && len(samples) > 0 && samples[0].isZero() {
		samples = samples[1:]
	}
	// The counters can start one sample before the depth does.
	if len(samples) > 1 && len(samples) < len(q.Samples) && samples[0].Ready+samples[0].Unacked == 0 &&
		samples[1].Ready > samples[1].Published-samples[0].Published {
		samples = samples[1:]
	}
	return samples
}

// interpolateOutliers replaces a single reading that both adjacent samples contradict.
func interpolateOutliers(samples []Sample) {
	const firstCounterIndex = 3
	for i := 1; i < len(samples)-1; i++ {
		a, b, c := samples[i-1].listFields(), samples[i].listFields(), samples[i+1].listFields()
		traffic := float64(samples[i+1].Published-samples[max(i-2, 0)].Published) + float64(samples[i+1].Delivered-samples[i-1].Delivered)
		for field := 1; field < len(b); field++ {
			previous, current, next := *a[field], *b[field], *c[field]
			isOutlier := previous <= next && (current < previous || current > next)
			if field < firstCounterIndex {
				isOutlier = current < 0 || float64(current) > spikeFactor*(float64(max(previous, next))+max(traffic, 0))+spikeMessages
			}
			if isOutlier {
				*b[field] = previous + (next-previous)/2
			}
		}
	}
}

// isCounterSpike reports a counter that jumped while no other reading changed with it.
func (v *interval) isCounterSpike(previous *interval, isBounded bool) bool {
	expected := (previous.published + previous.completed + previous.delivered) * v.seconds / previous.seconds
	limit := spikeFactor*(expected+max(previous.startDepth, v.startDepth, v.depth, v.nextDepth)) + spikeMessages
	return v.published > limit+spikeFactor*(v.completed+v.delivered) && (!isBounded || v.published > maxPlausibleRate*v.seconds) ||
		v.acked > limit+spikeFactor*v.delivered
}

// inferArrivals adds the arrivals that the publish counter omits: dead-lettering, MQTT, AMQP 1.0 and shovels.
func (s series) inferArrivals() {
	for i := range s {
		s[i].arrived = s[i].published
		if adjacent := s[max(0, i-1):min(len(s), i+2)].summarizeRates(); adjacent.uncounted > counterJitter*adjacent.in {
			rates := s[i : i+1].summarizeRates()
			s[i].arrived = max(s[i].published, (rates.out+rates.rejected)*s[i].seconds+s[i].depth-s[i].startDepth)
		}
	}
}
