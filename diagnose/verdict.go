package diagnose

import (
	"cmp"
	"time"
)

// State is the kind of backlog.
type State string

// The states.
const (
	Stalled  State = "stalled"
	Surge    State = "surge"
	Slow     State = "slow"
	Unknown  State = "unknown"
	Draining State = "draining"
	Parked   State = "parked"
	Healthy  State = "healthy"
)

// States lists every state, worst first.
var States = []State{Stalled, Surge, Slow, Unknown, Draining, Parked, Healthy}

// IsIncident reports whether the state is an incident.
func (s State) IsIncident() bool { return s == Stalled || s == Surge || s == Slow }

// Cause is why a queue is in its state. In JSON the empty cause is null.
type Cause string

// The causes.
const (
	NoConsumers       Cause = "no-consumers"
	HungConsumers     Cause = "hung-consumers"
	Poison            Cause = "poison-message"
	Rejecting         Cause = "rejecting"
	Flapping          Cause = "flapping"
	Broker            Cause = "broker"
	ConsumersSlowed   Cause = "consumers-slowed"
	TooFewConsumers   Cause = "too-few-consumers"
	PrefetchTooLow    Cause = "prefetch-too-low"
	Hoarding          Cause = "hoarding"
	RetryInflation    Cause = "retry-inflation"
	SingleConsumer    Cause = "single-consumer"
	HotShard          Cause = "hot-shard"
	Overflowing       Cause = "overflowing"
	Flood             Cause = "flood"
	Periodic          Cause = "periodic"
	DeadLetters       Cause = "dead-letters-arriving"
	Scheduled         Cause = "scheduled"
	Failing           Cause = "failing"
	ConsumerTimeout   Cause = "consumer-timeout"
	NoActiveConsumer  Cause = "no-active-consumer"
	SomeConsumersHung Cause = "some-consumers-hung"
	StreamLag         Cause = "stream-lag"
	Abandoned         Cause = "abandoned"
	// DownstreamOutage has the same statistics as Poison, and is only a secondary cause of it.
	DownstreamOutage Cause = "downstream-outage"
)

// Causes lists every cause.
var Causes = []Cause{NoConsumers, HungConsumers, Poison, DownstreamOutage, Rejecting, Failing, Flapping, ConsumerTimeout, NoActiveConsumer, Broker,
	ConsumersSlowed, TooFewConsumers, PrefetchTooLow, Hoarding, RetryInflation, SingleConsumer, HotShard, Overflowing, SomeConsumersHung, StreamLag,
	Flood, Periodic, DeadLetters, Scheduled, Abandoned}

// MarshalJSON writes no cause as null.
func (c Cause) MarshalJSON() ([]byte, error) { return wordOrNull(string(c)), nil }

// Congestion tells a publisher whether to shed load. In JSON it is null for an Unknown queue.
type Congestion string

// The levels of congestion.
const (
	OK     Congestion = "ok"
	Warn   Congestion = "warn"
	Reject Congestion = "reject"
)

// MarshalJSON writes no level as null.
func (c Congestion) MarshalJSON() ([]byte, error) { return wordOrNull(string(c)), nil }

func wordOrNull(word string) []byte {
	if word == "" {
		return []byte("null")
	}
	return []byte(`"` + word + `"`)
}

// Verdict is the diagnosis of one queue. A nil figure is not known, or never comes.
type Verdict struct {
	Name  string `json:"name"`
	Vhost string `json:"vhost"`
	State State  `json:"state"`
	Cause Cause  `json:"cause"`
	// OtherCauses fit the data as well, or add to the first.
	OtherCauses []Cause    `json:"other_causes"`
	Summary     string     `json:"summary"`
	Evidence    []string   `json:"evidence"`
	Since       *time.Time `json:"since"`

	Ready     *int64   `json:"ready"`
	Unacked   *int64   `json:"unacked"`
	Delayed   *int64   `json:"delayed"`
	Consumers *int64   `json:"consumers"`
	InRate    *float64 `json:"in_rate"`
	OutRate   *float64 `json:"out_rate"`

	// FailureRatio is the share of distinct incoming messages that end in a dead-letter queue.
	FailureRatio *float64 `json:"failure_ratio"`

	WaitSeconds     *float64 `json:"wait_seconds"`
	DrainSeconds    *float64 `json:"drain_seconds"`
	OldestSeconds   *float64 `json:"oldest_seconds"`
	OldestEstimated bool     `json:"oldest_estimated"`
	// What it takes to clear the backlog within the queue's limit.
	RateNeeded      *float64 `json:"rate_needed"`
	ConsumersNeeded *int64   `json:"consumers_needed"`
	// Instances counts the consumers' connections, and SuggestedPrefetch is set where another prefetch may help.
	Instances         *int64   `json:"instances"`
	SuggestedPrefetch *int64   `json:"suggested_prefetch"`
	HarmSeconds       *float64 `json:"harm_seconds"`
	Harm              *string  `json:"harm"`
	// AgeSeconds is how old the newest statistics are.
	AgeSeconds float64 `json:"age_seconds"`

	Congestion Congestion `json:"congestion"`
	Advice     []Advice   `json:"advice"`

	// HungConnections names the connections of the hung consumers if SomeConsumersHung is among the causes.
	HungConnections []string `json:"-"`
	// hungChannels names the channels of the same consumers.
	hungChannels []string

	// TooNew is set on an Unknown queue that will have statistics in a few seconds.
	TooNew bool `json:"-"`
	// deadLetterQueue is the queue that receives most of the failed messages, or "" if none is linked.
	deadLetterQueue string
	// IsIgnored is set if the queue has RoleIgnore. Such a verdict must not set an exit code or raise an alert.
	IsIgnored bool `json:"-"`

	urgency urgency
}

// Depth is ready and unacked together, if known.
func (v *Verdict) Depth() *int64 {
	if v.Ready == nil {
		return nil
	}
	return new(*v.Ready + int64(toFloat(v.Unacked)))
}

// Advice is a next step.
type Advice struct {
	Why     string `json:"why"`
	Command string `json:"command"`
	// Argv is Command without the program's name and the flags that choose the broker.
	Argv []string `json:"-"`
}

// Role is the configured purpose of a queue. The empty role is inferred.
type Role string

// The roles.
const (
	RoleWork       Role = "work"
	RoleDelay      Role = "delay"
	RoleDeadLetter Role = "dead-letter"
	RoleIgnore     Role = "ignore"
)

// Limits is the configuration of one queue. A zero duration takes its default.
type Limits struct {
	// DrainWithin is the longest drain time at which a backlog is Draining and not Slow.
	DrainWithin time.Duration
	// MaxWait is the longest acceptable wait. A longer one that does not drain has congestion Reject.
	MaxWait time.Duration
	Role    Role
}

func (l Limits) withDefaults() Limits {
	l.DrainWithin, l.MaxWait = cmp.Or(l.DrainWithin, 30*time.Minute), cmp.Or(l.MaxWait, time.Minute)
	return l
}

// Options adapt verdicts to a site. The zero value is usable.
type Options struct {
	Limits func(queue string) Limits
	// Flags returns what a pasted command needs in order to reach the vhost.
	Flags func(vhost string) []string
	// Restrictions returns the configuration that decides which advice can run on a queue.
	Restrictions func(queue string) Restrictions
}
