package auditlog

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxReasonLength keeps one long reason or note from filling the table.
const maxReasonLength = 200

// AuditListOperation is the audit list command.
var AuditListOperation = &operation.Operation{
	Use:     "audit list",
	Summary: "List each action with its actor and reason",
	Example: "spillway audit list --since 24h --queue 'orders*'\nspillway audit list --from ana.zip --from ben.zip",
	New:     func() operation.Request { return &listOptions{} },
}

type listOptions struct {
	queryOptions
	showAll bool
}

func (o *listOptions) Bind(flags *pflag.FlagSet) {
	o.bindFilterFlags(flags)
	flags.BoolVar(&o.showAll, "all", false, "also list verdicts and runbook steps")
}

// AuditList is the result of audit list, oldest first.
type AuditList struct {
	Actions []*audit.Event `json:"actions"`
}

func (o *listOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		filter := o.filter
		filter.OmitsVerdictsAndSteps = !o.showAll
		timeline, err := audit.ReadFiltered(stores, filter)
		if err != nil {
			return nil, err
		}
		warnIfUnreadable(env, timeline)
		return &AuditList{timeline.Events}, nil
	})
}

// Print writes a table.
func (l *AuditList) Print(w io.Writer) {
	if len(l.Actions) == 0 {
		text.Printf(w, "No logged action matches.\n")
		return
	}
	rows := make([][]string, len(l.Actions))
	for i, e := range l.Actions {
		moved, reason := "", e.Reason
		if e.Type != audit.ActionEvent {
			reason = e.Summary
		} else if e.Copied > 0 {
			moved = "0 (" + text.FormatCount(e.Copied) + " copied)"
		} else if e.Moved > 0 || e.Remaining != nil {
			moved = text.FormatCount(e.Moved)
		}
		rows[i] = []string{
			e.Time.UTC().Format(time.DateTime), e.ID, e.Name(), cmp.Or(e.Action, e.Type), e.Queue, e.Status, moved, e.Incident,
			text.Truncate(reason, maxReasonLength),
		}
	}
	text.WriteTable(w, []string{"TIME (UTC)", "ID", "ACTOR", "ACTION", "QUEUE", "STATUS", ">MOVED", "INCIDENT", "REASON"}, rows)
}
