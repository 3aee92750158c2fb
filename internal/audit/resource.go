package audit

import "strings"

// ResourceKind is the type of a Resource.
type ResourceKind int

// The kinds of Resource.
const (
	// ResourceUnknown is a resource that this release cannot parse. Its Name is the whole stored string.
	ResourceUnknown ResourceKind = iota
	ResourceHoldingQueue
	ResourceShovel
	// ResourcePrefetchLease is a prefetch count that was set with --for. Its Name is the queue.
	ResourcePrefetchLease
)

// These strings are part of the stored format of plans and audit records, and must not change.
const (
	holdingQueuePrefix     = "the holding queue "
	shovelPrefix           = "the shovel "
	prefetchLeasePrefix    = "a temporary prefetch of "
	prefetchLeaseSeparator = " on "
)

// Resource is an object or a setting that stays on the broker until its action is undone. In JSON it is a string.
type Resource struct {
	Kind ResourceKind
	Name string
	// Prefetch is the formatted prefetch count of a ResourcePrefetchLease.
	Prefetch string
}

// String returns the stored form, which is also the form that is printed.
func (r Resource) String() string {
	switch r.Kind {
	case ResourceHoldingQueue:
		return holdingQueuePrefix + r.Name
	case ResourceShovel:
		return shovelPrefix + r.Name
	case ResourcePrefetchLease:
		return prefetchLeasePrefix + r.Prefetch + prefetchLeaseSeparator + r.Name
	default:
		return r.Name
	}
}

// MarshalText implements encoding.TextMarshaler.
func (r Resource) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. It accepts every string.
func (r *Resource) UnmarshalText(data []byte) error {
	*r = parseResource(string(data))
	return nil
}

func parseResource(stored string) Resource {
	if name, hasPrefix := strings.CutPrefix(stored, holdingQueuePrefix); hasPrefix {
		return Resource{Kind: ResourceHoldingQueue, Name: name}
	}
	if name, hasPrefix := strings.CutPrefix(stored, shovelPrefix); hasPrefix {
		return Resource{Kind: ResourceShovel, Name: name}
	}
	lease, hasPrefix := strings.CutPrefix(stored, prefetchLeasePrefix)
	prefetch, queue, hasSeparator := strings.Cut(lease, prefetchLeaseSeparator)
	if hasPrefix && hasSeparator {
		return Resource{Kind: ResourcePrefetchLease, Name: queue, Prefetch: prefetch}
	}
	return Resource{Name: stored}
}

// FormatResources returns the String of each resource.
func FormatResources(resources []Resource) []string {
	var descriptions []string
	for _, resource := range resources {
		descriptions = append(descriptions, resource.String())
	}
	return descriptions
}
