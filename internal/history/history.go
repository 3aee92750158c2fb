// Package history reads past queue samples from a Prometheus server, a recording or the broker's last hour,
// and converts them to the snapshots that the classifier takes.
package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/text"
)

// Lookback is how much history the classifier reads before the time of a verdict.
const Lookback = time.Hour

// ErrNoData is wrapped by the error of a Source that has no sample for a query.
var ErrNoData = errors.New("no samples")

// Source is a store of past samples.
type Source interface {
	// Fetch returns an error if no queue in scope has a sample. The samples may cover only a part of the range.
	Fetch(ctx context.Context, query Query) (*History, error)
}

// Query selects queues and a time range.
type Query struct {
	// Scope selects the queues by name. Its Prometheus field is not used.
	Scope observe.Scope
	// Vhost is ignored if Scope.AllVhosts is set.
	Vhost      string
	Start, End time.Time
	// OnlyBacklogs allows a source to omit the queues and periods whose depth shows no backlog.
	OnlyBacklogs bool
}

// History is the result of a Query.
type History struct {
	Cluster, Version string
	// Start and End are the times of the oldest and the newest sample in the range, including omitted ones.
	Start, End time.Time
	// Gaps lists the periods between Start and End in which no queue has a sample. It is set only for Query.OnlyBacklogs.
	Gaps []Gap
	// Queues may include queues outside the scope, such as the dead-letter queue of one in scope.
	Queues []Series
	// Warnings describe what the source lacks, and how to add it.
	Warnings []string
}

// Gap is a period without samples.
type Gap struct{ Start, End time.Time }

// Series is the history of one queue. Samples covers the range of the query, oldest first, and Points returns its rates.
type Series struct {
	diagnose.Queue
	// Details has one element for each sample. It is nil if the source has only the samples.
	Details []SampleDetails
}

// SampleDetails is what a source knows about one sample besides its values.
type SampleDetails struct {
	// ConsumerCount is negative if it is unknown.
	ConsumerCount int64
	HasCounters   bool
}

// includeSamples extends Start and End to cover samples, which must not be empty.
func (h *History) includeSamples(samples []diagnose.Sample) {
	h.includeTime(time.UnixMilli(samples[0].At))
	h.includeTime(time.UnixMilli(samples[len(samples)-1].At))
}

func (h *History) includeTime(at time.Time) {
	if h.Start.IsZero() || at.Before(h.Start) {
		h.Start = at.UTC()
	}
	if at.After(h.End) {
		h.End = at.UTC()
	}
}

// FormatTime returns the form in which messages print a time, which --at also accepts.
func FormatTime(at time.Time) string { return at.UTC().Format(time.RFC3339) }

// ValidatePatterns returns an error if a pattern of scope is malformed or names a queue that is not in names, or if scope matches no name.
func ValidatePatterns(scope observe.Scope, names []string) error {
	for _, pattern := range scope.Patterns {
		if slices.Contains(names, pattern) {
			continue
		}
		if !text.IsGlob(pattern) {
			return fmt.Errorf("the history has %w of queue %q in that range; %s", ErrNoData, pattern, text.SuggestName(pattern, names, "check the name and --vhost"))
		}
		err := text.ValidateGlob(pattern)
		if err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(names, scope.Match) {
		return fmt.Errorf("the history has %w of a matching queue in that range; check the pattern, --exclude and --vhost", ErrNoData)
	}
	return nil
}

func getEarlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func getLater(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
