package amqpsink

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
)

// effectivePolicyInterval is the time between two reads of a queue's effective policy, which the broker updates every 5 s.
const effectivePolicyInterval = 5 * time.Second

// refreshSettings applies new length limits, and ends the move if another setting that can drop messages has changed.
func (s *Sink) refreshSettings(ctx context.Context) {
	client := s.Router.Client
	rules, err := client.RefreshPolicies(ctx, s.currentPolicySet(), client.Vhost)
	if err != nil {
		slog.Debug("cannot refresh policies", "error", err)
		return
	}
	s.mu.Lock()
	s.policySet = rules
	s.mu.Unlock()
	for _, d := range s.listDestinations() {
		if time.Since(d.infoReadAt) > effectivePolicyInterval {
			d.infoReadAt = time.Now()
			info, err := client.FetchQueue(ctx, d.initial.Name)
			debuglog.IgnoreError("fetch the effective policy of queue "+d.initial.Name, err)
			if err == nil {
				d.info = info
			}
		}
		current, previous := rules.ResolveSettings(d.info), d.settings.Load()
		if isLower(current.MaxLength, previous.MaxLength) || isLower(current.MaxBytes, previous.MaxBytes) {
			d.settings.Store(withLowestLimits(*previous, current))
		}
		if key := findUnsafeChange(d.initial.Settings, current); key != "" {
			err := move.NewPermanentError("a policy changed %s of queue %q during the move, which can drop messages; rerun the command to check the new setting",
				key, d.initial.Name)
			s.settingsErr.CompareAndSwap(nil, &err)
		}
	}
}

func (s *Sink) currentPolicySet() management.PolicySet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.policySet
}

// isLower compares two limits, where nil is no limit.
func isLower[T ~int64](a, b *T) bool { return a != nil && (b == nil || *a < *b) }

// withLowestLimits returns settings with each length limit lowered to that of other.
func withLowestLimits(settings, other management.Settings) *management.Settings {
	if isLower(other.MaxLength, settings.MaxLength) {
		settings.MaxLength = other.MaxLength
	}
	if isLower(other.MaxBytes, settings.MaxBytes) {
		settings.MaxBytes = other.MaxBytes
	}
	return &settings
}

// findUnsafeChange returns the policy key whose change invalidates the plan's guards, or "".
func findUnsafeChange(planned, current management.Settings) string {
	hasSameRoute := isEqual(planned.DeadLetterExchange, current.DeadLetterExchange) && isEqual(planned.DeadLetterKey, current.DeadLetterKey)
	switch {
	case isLower(current.TTL, planned.TTL):
		return "message-ttl"
	case isLower(current.Expires, planned.Expires):
		return "expires"
	case planned.DeadLetterExchange != nil && !hasSameRoute:
		return "the dead-letter route"
	case len(current.UnknownKeys) > 0 && !slices.Equal(current.UnknownKeys, planned.UnknownKeys):
		return text.FormatList(current.UnknownKeys, 4)
	}
	return ""
}

func isEqual(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }
