// Package diagnose converts a broker's statistics to verdicts. It does no I/O and reads no clock.
package diagnose

import (
	"encoding/json"
	"time"
)

// Snapshot is what was known of a cluster at one moment. Its JSON is the frame of a recording.
type Snapshot struct {
	At      time.Time `json:"at"` // by the broker's clock, as the samples are
	Cluster string    `json:"cluster"`
	Version string    `json:"version"`
	Alarms  []string  `json:"alarms,omitempty"`
	// Bytes left before an alarm, on the node that has least.
	DiskHeadroomBytes *int64      `json:"disk_room,omitempty"`
	MemoryRoom        *int64      `json:"memory_room,omitempty"`
	Publishers        []Publisher `json:"publishers,omitempty"` // busiest first
	Queues            []Queue     `json:"queues"`
	Nodes             []NodeLoad  `json:"nodes,omitempty"`
	// Unroutable has an entry for each vhost that has just dropped unroutable messages.
	Unroutable []UnroutableStats `json:"unroutable,omitempty"`
	// IsCollectorDisabled is set if the broker's metrics collector is off, so that the API lists no consumers.
	IsCollectorDisabled bool `json:"collector_disabled,omitempty"`
	// Late is how long the broker has failed to give a newer snapshot.
	Late time.Duration `json:"-"`
}

// Publisher is a connection that publishes. The broker does not say to which queue.
type Publisher struct {
	Vhost string  `json:"vhost"`
	Name  string  `json:"name"`
	Rate  float64 `json:"rate"`
	Held  bool    `json:"held,omitempty"` // by flow control or an alarm
}

// Queue is one queue's settings and samples. A nil value is not known.
type Queue struct {
	Name  string `json:"name"`
	Vhost string `json:"vhost"`
	Type  string `json:"type"`
	Down  string `json:"down,omitempty"` // why it cannot serve

	// Ready and Unacked are current; the samples trail them by up to 10 s.
	Ready           *int64     `json:"ready,omitempty"`
	Unacked         *int64     `json:"unacked,omitempty"`
	Delayed         *int64     `json:"delayed,omitempty"`   // held back by a quorum queue, and neither ready nor unacked
	Consumers       *int64     `json:"consumers,omitempty"` // not counting Spillway's own
	ConsumerDetails []Consumer `json:"workers,omitempty"`
	Moving          bool       `json:"moving,omitempty"` // Spillway is taking messages from it

	Samples []Sample `json:"samples,omitempty"` // oldest first
	// DepthOnly is set when the broker keeps no message counters, so that their zeros mean nothing.
	DepthOnly bool `json:"depth_only,omitempty"`
	// CurrentRates is set in place of Samples for a queue that a sweep showed to need no closer look.
	CurrentRates *CurrentRates `json:"calm,omitempty"`

	MessageSize   float64    `json:"message_size,omitempty"`   // the mean of those waiting
	MessageMemory float64    `json:"message_memory,omitempty"` // what each costs the broker
	HeadTime      *time.Time `json:"head_time,omitempty"`

	MaxLength     *int64   `json:"max_length,omitempty"`
	MaxBytes      *int64   `json:"max_bytes,omitempty"`
	TTLSeconds    *float64 `json:"ttl_seconds,omitempty"`
	DeliveryLimit *int64   `json:"delivery_limit,omitempty"`
	SingleActive  bool     `json:"single_active,omitempty"`
	Exclusive     bool     `json:"exclusive,omitempty"`
	AutoDelete    bool     `json:"auto_delete,omitempty"`

	DeadLetterExchange *string  `json:"dead_letter_exchange,omitempty"`
	DeadLettersTo      []string `json:"dead_letters_to,omitempty"`
	DeadLettersFrom    []string `json:"dead_letters_from,omitempty"`
	// PendingDeadLetters is messages_dlx: at-least-once dead letters that no target queue has confirmed. They are neither ready nor unacked.
	PendingDeadLetters int64 `json:"pending_dead_letters,omitempty"`

	Expires bool `json:"expires,omitempty"` // x-expires or the expires policy deletes it when it is unused
}

// CurrentRates holds a calm queue's present rates, where they were read.
type CurrentRates struct {
	In  *float64 `json:"in,omitempty"`
	Out *float64 `json:"out,omitempty"`
}

// Consumer is one subscription to a queue.
type Consumer struct {
	Connection     string     `json:"connection"`
	Channel        string     `json:"channel,omitempty"`
	Label          string     `json:"label,omitempty"`        // the name that the application gave its connection
	Prefetch       int        `json:"prefetch"`               // 0 is unlimited
	UsesPackage    bool       `json:"uses_package,omitempty"` // it embeds the prefetch package, so Spillway can change Prefetch
	AutoAck        bool       `json:"auto_ack,omitempty"`
	Standby        bool       `json:"standby,omitempty"`
	Unacked        *int64     `json:"unacked,omitempty"` // on its channel
	Since          *time.Time `json:"since,omitempty"`
	TimeoutSeconds float64    `json:"timeout_seconds,omitempty"`

	// The following fields describe its connection, and are empty if the user cannot list that connection.
	Product  string `json:"product,omitempty"`  // client_properties.product, such as "py-amqp"
	Protocol string `json:"protocol,omitempty"` // as the broker names it, such as "AMQP 0-9-1"
	// ReceiveBytesRate is the bytes per second that the broker received in the last statistics interval, heartbeats included.
	ReceiveBytesRate *float64 `json:"receive_bytes_rate,omitempty"`
	// HasMissedHeartbeats is set if the broker has received nothing for a whole heartbeat timeout. It is read only if Queue.HasSchedulingConsumers.
	HasMissedHeartbeats bool `json:"missed_heartbeats,omitempty"`

	// HasNoCounters is set if the broker does not count its deliveries and acks, as for every protocol but AMQP 0-9-1.
	HasNoCounters bool `json:"no_counters,omitempty"`
	// ChannelPrefetch is the limit that all consumers of its channel share, or 0 if there is none or the broker does not report it.
	ChannelPrefetch int `json:"channel_prefetch,omitempty"`
	// ChannelConsumerCount is the number of consumers on its channel, of any queue, or 0 if the channel is not listed.
	ChannelConsumerCount int `json:"channel_consumers,omitempty"`
	// AckRate is the acks per second of its channel in the last statistics interval.
	AckRate *float64 `json:"ack_rate,omitempty"`
	// Activity is set only if a consumer of the queue may be hung, or if the queue has the observer's focus.
	Activity *ChannelActivity `json:"activity,omitempty"`
	// Offsets is set only for a consumer that uses the stream protocol.
	Offsets *StreamOffsets `json:"offsets,omitempty"`
}

// ChannelActivity summarizes the last 10 minutes of a channel's counters.
type ChannelActivity struct {
	// NoAckSeconds is how long the channel has held a message without sending any ack.
	NoAckSeconds float64 `json:"no_ack_seconds"`
	// MaxAckGapSeconds is the longest such period that an ack has ended.
	MaxAckGapSeconds float64 `json:"max_ack_gap_seconds"`
	// NoDeliverySeconds is the time since the last delivery.
	NoDeliverySeconds float64 `json:"no_delivery_seconds"`
	// NoTrafficSeconds is the time since the last delivery or ack.
	NoTrafficSeconds float64 `json:"no_traffic_seconds,omitempty"`
}

// StreamOffsets is the progress of a stream consumer, in messages.
type StreamOffsets struct {
	Lag           int64 `json:"lag"`
	ConsumedCount int64 `json:"consumed"` // since it subscribed
}

// NodeLoad is the load of one broker node.
type NodeLoad struct {
	Name string `json:"name"`
	// RunQueueLength is the number of Erlang processes that wait for a CPU.
	RunQueueLength int64 `json:"run_queue"`
	ProcessorCount int64 `json:"processors"`
	// ConnectionRate is the lower of the connections opened and the connections closed per second.
	ConnectionRate float64 `json:"connection_rate"`
}

// Sample is a queue's depth and its running totals at one time.
type Sample struct {
	At             int64 // Unix milliseconds
	Ready, Unacked int64
	Published      int64
	Delivered      int64 // handed out, to be acked
	Acked          int64
	AutoAcked      int64
	Redelivered    int64
	Polled         int64 // the part of Delivered and AutoAcked that went by basic.get
}

func (s *Sample) listFields() [9]*int64 {
	return [...]*int64{&s.At, &s.Ready, &s.Unacked, &s.Published, &s.Delivered, &s.Acked, &s.AutoAcked, &s.Redelivered, &s.Polled}
}

func (s *Sample) isZero() bool { return *s == Sample{At: s.At} }

// MarshalJSON writes the fields as an array, in order, since a recording holds very many.
func (s Sample) MarshalJSON() ([]byte, error) { return json.Marshal(s.listFields()) }

// UnmarshalJSON reads that array.
func (s *Sample) UnmarshalJSON(data []byte) error {
	fields := s.listFields()
	return json.Unmarshal(data, &fields)
}

// Point is a queue's rates over the step that ends at a time, and its depth then.
type Point struct {
	At    time.Time `json:"at"`
	In    float64   `json:"in"`
	Out   float64   `json:"out"`
	Depth float64   `json:"depth"`
}

// Points returns the queue's rates and depths as the classifier reads them, for charts.
func (q *Queue) Points() []Point {
	history := buildSeries(inferMissingStatistics(q))
	points := make([]Point, len(history))
	for i, v := range history {
		points[i] = Point{time.UnixMilli(v.end), v.arrived / v.seconds, v.completed / v.seconds, v.depth}
	}
	return points
}

// Prefetch returns the largest prefetch among the active consumers that ack. 0 is unlimited.
func (q *Queue) Prefetch() (largest int, isKnown bool) {
	for _, c := range q.ConsumerDetails {
		if c.AutoAck || c.Standby {
			continue
		}
		if c.Prefetch == 0 {
			return 0, true
		}
		largest, isKnown = max(largest, c.Prefetch), true
	}
	return largest, isKnown
}

func (q *Queue) getDepth() float64 { return toFloat(q.Ready) + toFloat(q.Unacked) }

func (q *Queue) hasNoConsumers() bool { return q.Consumers != nil && *q.Consumers == 0 }

// isBounded reports whether a length limit or a TTL can remove messages.
func (q *Queue) isBounded() bool {
	return q.MaxLength != nil || q.MaxBytes != nil || q.TTLSeconds != nil
}

// toFloat returns 0 for nil.
func toFloat(p *int64) float64 {
	if p == nil {
		return 0
	}
	return float64(*p)
}
