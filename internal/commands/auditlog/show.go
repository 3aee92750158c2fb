package auditlog

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// AuditShowOperation is the audit show command.
var AuditShowOperation = &operation.Operation{
	Use:     "audit show ID",
	Summary: "Show one action's actor, reason, plan and result",
	Example: "spillway audit show k3v7q2mxab",
	New:     func() operation.Request { return &showOptions{} },
}

type showOptions struct {
	queryOptions
	id string
}

func (o *showOptions) Bind(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &o.id, "id", "ID", "action ID, or a prefix of it")
	o.bindFromFlag(flags)
}

// AuditEntry is the result of audit show.
type AuditEntry struct {
	*audit.Event
	Records []audit.Record `json:"records"`
}

func (o *showOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		timeline, err := audit.ReadByIDPrefix(stores, o.id)
		if err != nil {
			return nil, err
		}
		warnIfUnreadable(env, timeline)
		event, err := timeline.FindEvent(o.id)
		if err != nil {
			return nil, err
		}
		records, err := audit.LoadRecords(event)
		return &AuditEntry{event, records[event]}, err
	})
}

// Print writes the fields of the event, and then its plan.
func (e *AuditEntry) Print(w io.Writer) {
	printField := func(label, value string) {
		if value != "" {
			text.Printf(w, "  %-8s %s\n", label, value)
		}
	}
	text.Printf(w, "%s %s: %s\n", cmp.Or(e.Action, e.Type), e.ID, cmp.Or(e.Status, e.Summary))
	timeText := e.Time.UTC().Format(time.DateTime) + " UTC"
	if e.Ended != nil {
		timeText += ", for " + text.FormatDuration(e.Ended.Sub(e.Time))
	}
	printField("Time", timeText)
	printField("Actor", e.Name()+" on "+e.Machine)
	printField("Login", e.BrokerUser)
	if e.ApprovedBy != "" {
		printField("Approved", e.ApprovedBy+" (claimed)")
	}
	printField("Reason", e.Reason)
	printField("Incident", e.Incident)
	printField("Undoes", e.Undoes)
	printField("Undone", e.UndoneBy)
	printField("Result", e.Result)
	if e.Type == audit.ActionEvent && e.Status != audit.Refused {
		printField("Copies", "possible duplicates: "+text.FormatOptional(e.Duplicates, text.FormatCount))
	}
	for _, resource := range e.ListRemainingResources() {
		printField("Created", resource)
	}
	var plan action.Plan
	for _, r := range e.Records {
		if r.Detail == nil {
			continue
		}
		if len(r.Detail.Plan) > 0 { // an outcome record has no plan
			debuglog.IgnoreError("decode stored plan", json.Unmarshal(r.Detail.Plan, &plan))
		}
		label := "After"
		if r.Type == audit.Intent {
			label = "Before"
		}
		for _, observation := range r.Detail.Queues {
			printField(label, observation.Queue+": "+observation.State+". "+observation.Summary)
		}
		if r.Digest != "" {
			printField("Ledger", "SHA-256 "+r.Digest)
		}
	}
	if plan.Summary != "" {
		plan.Print(w)
	}
}
