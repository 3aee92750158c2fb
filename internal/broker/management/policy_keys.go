package management

import (
	"slices"
	"strings"
)

// The newest release series whose unsupported policy keys are listed in this file.
const newestKnownMajor, newestKnownMinor = 4, 4

// keyRestriction is a group of policy keys that make the broker skip a policy for some queue types.
type keyRestriction struct {
	queueTypes   []string
	keys         []string
	since, until version // until is exclusive; the zero value leaves that end open
}

// keyRestrictions follows unsupported_policies in the capabilities of each queue type.
var keyRestrictions = []keyRestriction{
	{queueTypes: []string{"classic", "quorum"}, keys: []string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}},
	{queueTypes: []string{"classic", "stream"}, keys: []string{"delivery-limit", "acquired-limit", "dead-letter-strategy"}},
	{queueTypes: []string{"classic"}, keys: []string{"queue-leader-locator"}, until: version{4, 0, 0}},
	{queueTypes: []string{"classic"}, keys: []string{"max-in-memory-length", "max-in-memory-bytes"}, since: version{3, 12, 7}},
	{queueTypes: []string{"classic", "stream"}, keys: []string{"target-group-size"}, since: version{3, 12, 7}},
	{queueTypes: []string{"quorum", "stream"}, keys: []string{"max-priority", "queue-mode", "queue-master-locator",
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"}},
	{queueTypes: []string{"quorum", "stream"}, keys: []string{"single-active-consumer"}, until: version{4, 2, 0}},
	{queueTypes: []string{"stream"}, keys: []string{"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key",
		"max-length", "max-in-memory-length", "max-in-memory-bytes", "overflow"}},
	{queueTypes: []string{"classic", "quorum", "stream"}, keys: []string{"selector-fields", "selector-field-max-bytes"}, since: version{4, 3, 0}},
}

// commonKeys are supported by classic and quorum queues in every release, and are assumed to remain so.
var commonKeys = []string{"max-length", "max-length-bytes", "message-ttl", "expires", "overflow", "dead-letter-exchange", "dead-letter-routing-key"}

// otherKnownKeys are the remaining keys that Settings either models or can ignore, since they drop no message.
var otherKnownKeys = []string{
	"alternate-exchange", "consumer-timeout", "consumer-disconnected-timeout",
	"delayed-retry-type", "delayed-retry-min", "delayed-retry-max",
	"queue-type", "queue-version", "quorum-initial-group-size", "quorum-target-group-size", "member-placement-tag",
	"stream-filter-size-bytes", "stream-initial-offset", "ha-sync-batch-size",
	"federation-upstream", "federation-upstream-set", "federation-upstream-pattern", // federation plugin
	"shards-per-node", "routing-key", // sharding plugin
}

func (o Overview) isNewerThanKnown() bool { return o.IsAtLeast(newestKnownMajor, newestKnownMinor+1) }

// checkPolicyKey reports whether a policy that contains key can apply to a queue of queueType.
func (o Overview) checkPolicyKey(queueType, key string) applicability {
	brokerVersion := parseVersion(o.Version)
	isRestricted := slices.ContainsFunc(keyRestrictions, func(r keyRestriction) bool {
		inRange := brokerVersion.isAtLeast(r.since) && (r.until == version{} || !brokerVersion.isAtLeast(r.until))
		return inRange && slices.Contains(r.queueTypes, queueType) && slices.Contains(r.keys, key)
	})
	isUncertain := o.isNewerThanKnown() || brokerVersion == version{}
	switch {
	case isUncertain && !slices.Contains(commonKeys, key):
		return possiblyApplicable
	case isRestricted:
		return notApplicable
	}
	return applicable
}

func isKnownKey(key string) bool {
	return slices.Contains(commonKeys, key) || slices.Contains(otherKnownKeys, key) ||
		slices.ContainsFunc(keyRestrictions, func(r keyRestriction) bool { return slices.Contains(r.keys, key) })
}

// limitTerms are the parts of an argument name that indicate a limit on messages.
var limitTerms = []string{"limit", "max", "ttl", "expires", "expiry", "drop", "discard", "overflow", "retention"}

// isUnknownArgument reports whether a queue argument that Settings does not model could drop messages.
// The broker stores and ignores arguments that it does not know, so on a known release only a plugin's count.
func (o Overview) isUnknownArgument(name string) bool {
	key, isExtension := strings.CutPrefix(name, "x-")
	switch {
	case !isExtension || strings.HasPrefix(key, "spillway-") || isKnownKey(key):
		return false
	case strings.Contains(key, "deduplication"):
		return true
	}
	return o.isNewerThanKnown() && slices.ContainsFunc(strings.Split(key, "-"), func(term string) bool { return slices.Contains(limitTerms, term) })
}

// listUnknownKeys returns the sorted arguments and policy keys that Settings does not model and that could
// drop messages. The broker validates policy keys, so an unknown one always belongs to a plugin or a newer release.
func (o Overview) listUnknownKeys(arguments Definition, policies []Definition) []string {
	var keys []string
	for name, value := range arguments {
		if value != false && o.isUnknownArgument(name) {
			keys = append(keys, name)
		}
	}
	for _, policy := range policies {
		for key, value := range policy {
			if value != false && !isKnownKey(key) {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}
