package auditlog

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxNoteBytes keeps a note far below the size limit of a record.
const maxNoteBytes = 64 << 10

// AuditNoteOperation is the audit note command.
var AuditNoteOperation = &operation.Operation{
	Use:     "audit note TEXT...",
	Summary: "Add a note to the timeline",
	Example: "spillway audit note 'rolled back to v41' --incident INC-7",
	New:     func() operation.Request { return &noteOptions{} },
}

type noteOptions struct {
	words           []string
	incident, queue string
}

func (o *noteOptions) Bind(flags *pflag.FlagSet) {
	operation.ListFlag(flags, &o.words, "text", "TEXT", "text of the note")
	operation.TextFlag(flags, &o.incident, "incident", "ID", "incident ID of the note")
	operation.QueueFlag(flags, &o.queue, "queue", "queue that the note applies to")
}

func (o *noteOptions) ValidateFlags() error {
	note := strings.Join(o.words, " ")
	if strings.TrimSpace(note) == "" || len(note) > maxNoteBytes {
		return fmt.Errorf("the note is empty or too long; use 1 byte to %s of text", text.FormatBytes(maxNoteBytes))
	}
	return nil
}

// NoteResult is the result of audit note.
type NoteResult struct {
	ID string `json:"id"`
}

// Print writes the result as one line.
func (n NoteResult) Print(w io.Writer) { text.Printf(w, "Added note %s.\n", n.ID) }

func (o *noteOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	log, err := env.OpenLog()
	if err != nil {
		return nil, err
	}
	note := &audit.Record{Type: audit.Note, ID: audit.NewID(), Identity: env.Identity(), Scope: audit.Scope{Queue: o.queue}, Run: env.Link.Run,
		Incident: cmp.Or(o.incident, env.IncidentID()), Summary: endpoint.HidePasswords(strings.Join(o.words, " "))}
	if err := log.Append(note); err != nil {
		return nil, err
	}
	return NoteResult{note.ID}, nil
}
