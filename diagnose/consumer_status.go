package diagnose

import (
	"cmp"
	"slices"
	"time"
)

// ConsumerStatus is the progress of one consumer. A nil value is unknown.
type ConsumerStatus struct {
	// Connection is the broker's name for the connection. It is nil for an AMQP 1.0 consumer, and for a few seconds after connecting.
	Connection *string `json:"connection"`
	// Name is the client's connection_name.
	Name *string `json:"name"`
	// Prefetch is 0 if it is unlimited.
	Prefetch *int `json:"prefetch"`
	// Unacked and AckRate are nil if the broker reports only the totals in SharedChannel.
	Unacked *int64   `json:"unacked"`
	AckRate *float64 `json:"ack_rate"`
	// IdleSeconds is how long the consumer's channel has held messages without an ack or, if it holds none,
	// the time since its last delivery or ack. It is at most 10 minutes.
	IdleSeconds *float64 `json:"idle_seconds"`
	IsHung      *bool    `json:"hung"`
	IsAutoAck   bool     `json:"auto_ack"`
	IsStandby   bool     `json:"standby"`
	// SharedChannel is nil unless the consumer's channel has other consumers, of any queue.
	SharedChannel *ChannelTotals `json:"shared_channel"`
	// DisplayName is the result of ConnectionNames.FormatName.
	DisplayName string `json:"-"`
}

// ChannelTotals is the sum over all consumers of one channel.
type ChannelTotals struct {
	ConsumerCount int      `json:"consumers"`
	Unacked       *int64   `json:"unacked"`
	AckRate       *float64 `json:"ack_rate"`
}

// IsKnownHung reports whether IsHung is known and true.
func (s ConsumerStatus) IsKnownHung() bool { return s.IsHung != nil && *s.IsHung }

// ListConsumerStatuses returns the consumers of q, worst first: hung, then holding messages for the longest time
// without an ack, then by ascending ack rate. verdict is that of q, and now is the time of its snapshot.
func ListConsumerStatuses(q *Queue, verdict *Verdict, now time.Time) []ConsumerStatus {
	q = inferChannelPrefetch(q)
	names := NewConnectionNames(q.ConsumerDetails)
	statuses := make([]ConsumerStatus, 0, len(q.ConsumerDetails))
	for _, consumer := range q.ConsumerDetails {
		status := buildConsumerStatus(q, consumer, now)
		status.IsHung = isConsumerHung(q, consumer, verdict)
		status.DisplayName = cmp.Or(names.FormatName(consumer.Connection), "(connection not reported)")
		statuses = append(statuses, status)
	}
	slices.SortStableFunc(statuses, func(a, b ConsumerStatus) int {
		return cmp.Or(slices.Compare(b.computeSeverity(), a.computeSeverity()), cmp.Compare(a.DisplayName, b.DisplayName))
	})
	return statuses
}

// computeSeverity returns a sort key that is lexicographically greater for a worse consumer.
func (s ConsumerStatus) computeSeverity() []float64 {
	var hungRank, noAckSeconds, activeRank, ackRate float64
	unackedCount, knownAckRate := s.Unacked, s.AckRate
	if s.SharedChannel != nil {
		unackedCount, knownAckRate = s.SharedChannel.Unacked, s.SharedChannel.AckRate
	}
	if s.IsKnownHung() {
		hungRank = 1
	}
	if toFloat(unackedCount) > 0 && s.IdleSeconds != nil {
		noAckSeconds = *s.IdleSeconds
	}
	if knownAckRate != nil && (*knownAckRate > 0 || toFloat(unackedCount) > 0) {
		activeRank, ackRate = 1, *knownAckRate
	}
	return []float64{hungRank, noAckSeconds, activeRank, -ackRate, toFloat(unackedCount)}
}

func buildConsumerStatus(q *Queue, consumer Consumer, now time.Time) ConsumerStatus {
	status := ConsumerStatus{IsAutoAck: consumer.AutoAck, IsStandby: consumer.Standby, Unacked: consumer.Unacked}
	if consumer.Connection != "" {
		status.Connection = &consumer.Connection
	}
	if consumer.Label != "" {
		status.Name = &consumer.Label
	}
	if !consumer.HasNoCounters || consumer.Prefetch > 0 {
		status.Prefetch = &consumer.Prefetch
	}
	if !q.DepthOnly && !consumer.AutoAck {
		status.AckRate, status.IdleSeconds = consumer.AckRate, measureIdleSeconds(consumer, now)
	}
	if consumer.ChannelConsumerCount <= 1 {
		return status
	}
	status.SharedChannel = &ChannelTotals{ConsumerCount: consumer.ChannelConsumerCount, Unacked: status.Unacked, AckRate: status.AckRate}
	// A total of 0 is the only one that determines the share of each consumer.
	if status.AckRate != nil && *status.AckRate > 0 {
		status.AckRate = nil
	}
	if toFloat(status.Unacked) > 0 {
		status.Unacked = nil
	}
	if len(q.ConsumerDetails) == 1 {
		status.Unacked = q.Unacked
	}
	return status
}

func measureIdleSeconds(consumer Consumer, now time.Time) *float64 {
	if consumer.AckRate != nil && *consumer.AckRate > 0 {
		return new(0.0)
	}
	if consumer.Activity == nil {
		return nil
	}
	seconds := consumer.Activity.NoTrafficSeconds
	if toFloat(consumer.Unacked) > 0 {
		seconds = consumer.Activity.NoAckSeconds
	}
	// The broker reports zeros for the time before the channel existed.
	if consumer.Since != nil {
		seconds = min(seconds, max(0, now.Sub(*consumer.Since).Truncate(time.Second).Seconds()))
	}
	return &seconds
}

// isConsumerHung returns whether verdict attributes a hang to consumer, or nil if the statistics cannot show one.
func isConsumerHung(q *Queue, consumer Consumer, verdict *Verdict) *bool {
	switch {
	case consumer.Standby:
		return new(false)
	case consumer.AutoAck || q.DepthOnly || verdict.State == Unknown:
		return nil
	case verdict.Cause == HungConsumers:
		return new(consumer.Unacked == nil || *consumer.Unacked > 0)
	case consumer.Unacked == nil:
		return nil
	}
	return new(slices.Contains(verdict.hungChannels, consumer.Channel))
}
