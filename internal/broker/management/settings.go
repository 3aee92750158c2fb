package management

import (
	"cmp"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Broker defaults that apply when no argument or policy sets a value.
const (
	defaultConsumerTimeout = 30 * time.Minute
	defaultDeliveryLimit   = 20 // quorum queues, from 4.0
	defaultQuorumPriority  = 4  // from 4.3
)

// Settings are a queue's limits and routes, from its arguments and policies together. A nil limit is unlimited.
type Settings struct {
	MaxLength, MaxBytes *int64
	TTL, Expires        *time.Duration
	DeliveryLimit       *int64 // the lower of delivery-limit and acquired-limit
	ConsumerTimeout     time.Duration
	RejectsPublish      bool // at its length limit the queue rejects a publish; otherwise it drops the oldest message
	SingleActive        bool
	DeadLetterExchange  *string
	DeadLetterKey       *string
	// DelayedRetry is set if closing a channel delays the messages that it holds. That counts as a failed
	// delivery, so the delayed-retry-type "returned", which delays only a basic.nack, does not set it.
	DelayedRetry    bool
	HasPriorities   bool
	DefaultPriority uint8 // the priority of a message that has no priority property
	// UnknownKeys are the arguments and policy keys that Settings does not model and that could drop messages.
	UnknownKeys []string
}

// ResolveSettings computes what applies to q, which need not exist yet.
//
// It evaluates each definition that the policies allow, and q.EffectivePolicy, which may lag a policy change
// by several seconds. Where they differ it returns the lowest limit, and no dead-letter route.
func (r PolicySet) ResolveSettings(q Queue) Settings {
	q.Type = cmp.Or(q.Type, "classic")
	definitions := r.listCandidateDefinitions(q)
	settings := r.resolveSettings(q, definitions[0])
	for _, definition := range definitions[1:] {
		settings = selectStricterSettings(settings, r.resolveSettings(q, definition))
	}
	// An empty effective definition adds no limit, and may only mean that the statistics predate the first policy.
	if len(q.EffectivePolicy) > 0 {
		settings = selectStricterSettings(settings, r.resolveSettings(q, q.EffectivePolicy))
	}
	settings.UnknownKeys = r.listUnknownKeys(q.Arguments, append(definitions, q.EffectivePolicy))
	return settings
}

// resolveSettings combines the arguments of q with one merged policy definition, as the broker does.
func (o Overview) resolveSettings(q Queue, policy Definition) Settings {
	sources := settingSources{arguments: q.Arguments, policy: policy}
	settings := Settings{
		MaxLength:          sources.resolveLimit("max-length"),
		MaxBytes:           sources.resolveLimit("max-length-bytes"),
		TTL:                sources.resolveDuration("message-ttl"),
		Expires:            sources.resolveDuration("expires"),
		ConsumerTimeout:    *cmp.Or(sources.resolveDuration("consumer-timeout"), new(defaultConsumerTimeout)),
		SingleActive:       q.Arguments["x-single-active-consumer"] == true,
		DeadLetterExchange: sources.preferArgument("dead-letter-exchange"),
		DeadLetterKey:      sources.preferArgument("dead-letter-routing-key"),
	}
	switch q.Type {
	case "classic":
		overflow := sources.preferArgument("overflow")
		settings.RejectsPublish = isOneOf(overflow, "reject-publish", "reject-publish-dlx")
		maxPriority, _ := q.Arguments.lookupInteger("x-max-priority")
		settings.HasPriorities = maxPriority > 0
	case "quorum":
		// A quorum queue replaces reject-publish-dlx with drop-head.
		settings.RejectsPublish = isOneOf(sources.preferPolicy("overflow"), "reject-publish")
		settings.DeliveryLimit = o.resolveDeliveryLimit(sources)
		settings.HasPriorities = o.IsAtLeast(4, 0)
		if o.IsAtLeast(4, 3) {
			settings.DefaultPriority = defaultQuorumPriority
			settings.DelayedRetry = sources.hasDelayedRetry()
		}
	}
	return settings
}

func (o Overview) resolveDeliveryLimit(sources settingSources) *int64 {
	limit, isSet := sources.resolveInteger("delivery-limit")
	var deliveryLimit *int64
	switch {
	case !isSet && o.IsAtLeast(4, 0):
		deliveryLimit = new(int64(defaultDeliveryLimit))
	case isSet && limit >= 0:
		deliveryLimit = &limit
	case isSet && !o.IsAtLeast(4, 0):
		// Before 4.0 a negative limit is compared like any other, so the first return exceeds it.
		deliveryLimit = new(int64(0))
	}
	if !o.isNewerThanKnown() {
		return deliveryLimit // acquired-limit is not in a release up to 4.4, which ignores the argument
	}
	return selectMinimum(deliveryLimit, sources.resolveLimit("acquired-limit"))
}

// selectStricterSettings merges two possible settings of one queue into their worst case.
func selectStricterSettings(a, b Settings) Settings {
	merged := a
	merged.MaxLength = selectMinimum(a.MaxLength, b.MaxLength)
	merged.MaxBytes = selectMinimum(a.MaxBytes, b.MaxBytes)
	merged.TTL = selectMinimum(a.TTL, b.TTL)
	merged.Expires = selectMinimum(a.Expires, b.Expires)
	merged.DeliveryLimit = selectMinimum(a.DeliveryLimit, b.DeliveryLimit)
	merged.ConsumerTimeout = min(a.ConsumerTimeout, b.ConsumerTimeout)
	merged.DelayedRetry = a.DelayedRetry || b.DelayedRetry
	merged.RejectsPublish = (a.RejectsPublish || b.RejectsPublish) && !a.dropsHead() && !b.dropsHead()
	if !isEqual(a.DeadLetterExchange, b.DeadLetterExchange) || !isEqual(a.DeadLetterKey, b.DeadLetterKey) {
		merged.DeadLetterExchange, merged.DeadLetterKey = nil, nil
	}
	return merged
}

func (s Settings) dropsHead() bool {
	return !s.RejectsPublish && (s.MaxLength != nil || s.MaxBytes != nil)
}

// HoldingQueueArguments returns the arguments for a queue of queueType that must not drop or delay a message.
//
// No argument overrides a policy's length limit, TTL, non-negative delivery limit or delayed retry, nor a
// policy's overflow on a quorum queue. The caller must therefore check the Settings of the resulting queue.
func (r PolicySet) HoldingQueueArguments(queueType string) amqp.Table {
	arguments := amqp.Table{"x-queue-type": queueType, "x-overflow": "reject-publish"}
	if queueType == "quorum" && r.IsAtLeast(4, 0) {
		arguments["x-delivery-limit"] = int64(-1)
	}
	if queueType == "quorum" && r.IsAtLeast(4, 3) {
		// A policy's delayed-retry-type takes precedence over the argument, but the lower delayed-retry-min
		// applies, and a minimum of 0 disables the delay.
		arguments["x-delayed-retry-min"] = int64(0)
	}
	return arguments
}

// settingSources resolves a policy key against the queue argument of the same name with the prefix "x-".
type settingSources struct{ arguments, policy Definition }

func (s settingSources) resolveInteger(key string) (int64, bool) {
	argumentValue, inArguments := s.arguments.lookupInteger("x-" + key)
	policyValue, inPolicy := s.policy.lookupInteger(key)
	switch {
	case inArguments && inPolicy:
		return selectLowerLimit(argumentValue, policyValue), true
	case inArguments:
		return argumentValue, true
	}
	return policyValue, inPolicy
}

func (s settingSources) resolveLimit(key string) *int64 {
	limit, isSet := s.resolveInteger(key)
	if !isSet || limit < 0 {
		return nil
	}
	return &limit
}

func (s settingSources) resolveDuration(key string) *time.Duration {
	milliseconds := s.resolveLimit(key)
	if milliseconds == nil {
		return nil
	}
	const maxMilliseconds = math.MaxInt64 / int64(time.Millisecond)
	return new(time.Duration(min(*milliseconds, maxMilliseconds)) * time.Millisecond)
}

func (s settingSources) preferArgument(key string) *string {
	return cmp.Or(lookupText(s.arguments, "x-"+key), lookupText(s.policy, key))
}

func (s settingSources) preferPolicy(key string) *string {
	return cmp.Or(lookupText(s.policy, key), lookupText(s.arguments, "x-"+key))
}

func (s settingSources) hasDelayedRetry() bool {
	retryType := s.preferPolicy("delayed-retry-type")
	minimumDelay, _ := s.resolveInteger("delayed-retry-min")
	return retryType != nil && !isOneOf(retryType, "disabled", "returned") && minimumDelay > 0
}

func lookupText(definition Definition, key string) *string {
	if text, found := definition.LookupString(key); found {
		return &text
	}
	return nil
}

func isOneOf(text *string, values ...string) bool {
	return text != nil && slices.Contains(values, *text)
}

func isEqual(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

// selectMinimum returns the lower of two limits, where nil is unlimited.
func selectMinimum[T cmp.Ordered](a, b *T) *T {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}
