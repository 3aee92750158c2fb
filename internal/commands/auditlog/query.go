// Package auditlog defines the audit commands, which query, verify, export and annotate the audit log.
package auditlog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// queryOptions holds the flags of the commands that read the audit log.
type queryOptions struct {
	storePaths []string
	filter     audit.Filter
}

func (o *queryOptions) bindFromFlag(flags *pflag.FlagSet) {
	operation.ListFlag(flags, &o.storePaths, "from", "FILE", "read a bundle instead of this machine's log; may be repeated")
}

func (o *queryOptions) bindFilterFlags(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &o.filter.Incident, "incident", "ID", "only this incident")
	operation.TextFlag(flags, &o.filter.Queue, "queue", "PATTERN", "only these queues, as source or destination")
	operation.ListFlag(flags, &o.filter.Excludes, "exclude", "PATTERN", "omit the events of these source queues; may be repeated")
	operation.TextFlag(flags, &o.filter.Actor, "actor", "NAME", "only this actor")
	operation.TimeFlag(flags, &o.filter.Since, "since", "only events at or after this time, such as 2h or 2027-01-31T03:00")
	operation.TimeFlag(flags, &o.filter.Until, "until", "only events at or before this time")
	o.bindFromFlag(flags)
}

// withStores calls use with the stores of --from, or else the local log, and closes them afterwards.
func (o *queryOptions) withStores(env *operation.Invocation, use func([]*audit.Store) (operation.Result, error)) (operation.Result, error) {
	var stores []*audit.Store
	for _, path := range o.storePaths {
		store, err := audit.OpenStore(path)
		if err != nil {
			return nil, err
		}
		defer store.Close()
		stores = append(stores, store)
	}
	if len(stores) == 0 {
		dir, err := env.ResolveStateDirectory()
		if err != nil {
			return nil, err
		}
		stores = append(stores, (&audit.Log{Dir: dir}).Store())
	}
	return use(stores)
}

func warnIfUnreadable(env *operation.Invocation, timeline *audit.Timeline) {
	if timeline.Unreadable > 0 {
		env.Notifyf("The log has %s that cannot be read; run `spillway audit verify`.", text.FormatPlural(timeline.Unreadable, "line"))
	}
}

// selectEvents returns the events that match the filter. It returns an error if no record has the ID in --incident.
func (o *queryOptions) selectEvents(env *operation.Invocation, stores []*audit.Store) ([]*audit.Event, error) {
	timeline, err := audit.ReadFiltered(stores, o.filter)
	if err != nil {
		return nil, err
	}
	warnIfUnreadable(env, timeline)
	return timeline.Events, o.checkIncidentExists(stores, timeline)
}

// checkIncidentExists returns an error if no record has the ID in --incident. It reads stores only if selected is empty.
func (o *queryOptions) checkIncidentExists(stores []*audit.Store, selected *audit.Timeline) error {
	id := o.filter.Incident
	if id == "" || len(selected.Events) > 0 {
		return nil
	}
	knownIDs, err := audit.ListIncidentIDs(stores...)
	if err != nil || slices.ContainsFunc(knownIDs, func(knownID string) bool { return strings.EqualFold(knownID, id) }) {
		return err
	}
	return fmt.Errorf("no record belongs to incident %q; %s", id, text.SuggestName(id, knownIDs, "select by time instead, with --since"))
}
