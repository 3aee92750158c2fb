package auditlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// AuditFindOperation is the audit find command.
var AuditFindOperation = &operation.Operation{
	Use:     "audit find MESSAGE_ID",
	Summary: "List the actions that moved a message",
	Help: `Searches the ledgers for a message ID, a correlation ID, or the SHA-256 of a body, before or after an edit.
Exits 1 if no action moved the message.`,
	Example: "spillway audit find order-4711",
	New:     func() operation.Request { return &findOptions{} },
}

type findOptions struct {
	queryOptions
	id string
}

func (o *findOptions) Bind(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &o.id, "message-id", "ID", "message ID, correlation ID or SHA-256 of the body")
	o.bindFilterFlags(flags)
}

func (o *findOptions) ValidateFlags() error {
	if o.id == "" {
		return errors.New("the message ID is empty; check the shell variable that supplies it")
	}
	return nil
}

// FindResult is the result of audit find.
type FindResult struct {
	MessageID string              `json:"message_id"`
	Moves     []audit.LedgerMatch `json:"moves"`
}

func (o *findOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		timeline, err := audit.ReadMessageActions(stores, o.filter, o.id)
		if err != nil {
			return nil, err
		}
		warnIfUnreadable(env, timeline)
		if err := o.checkIncidentExists(stores, timeline); err != nil {
			return nil, err
		}
		moves, err := audit.FindMessage(timeline.Events, o.id)
		if err == nil && len(moves) == 0 {
			err = fmt.Errorf("no ledger lists message %q; if it was moved from another machine, pass that machine's bundle to --from", o.id)
		}
		return &FindResult{o.id, moves}, err
	})
}

// Print writes a line for each move.
func (result *FindResult) Print(w io.Writer) {
	for _, match := range result.Moves {
		event, source := match.Action, match.Action.Queue
		if event.Action == "restore" {
			source = "an archive"
		}
		text.Printf(w, "%s UTC  %s: %s by %s, from %s to %s (action %s, %s)\n", time.UnixMilli(match.Entry.At).UTC().Format(time.DateTime),
			cmp.Or(match.Entry.MessageID, result.MessageID), event.Action, event.Name(), source, match.Entry.To, event.ID, event.Status)
		if event.Reason != "" {
			text.Printf(w, "  Reason: %s\n", event.Reason)
		}
	}
}
