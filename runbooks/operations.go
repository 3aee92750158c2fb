package runbooks

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// ListOperations returns the runbook commands.
func ListOperations() []*operation.Operation {
	return []*operation.Operation{newRunOperation(),
		{Use: "runbook check RUNBOOK", Summary: "Validate a runbook without connecting to a broker",
			Example: "spillway runbook check replay-after-fix", New: func() operation.Request { return &checkRequest{} }},
		{Use: "runbook list [RUNBOOK]", Summary: "List the built-in runbooks, or print one",
			Example: "spillway runbook list\nspillway runbook list triage", New: func() operation.Request { return &listRequest{} }},
	}
}

func newRunOperation() *operation.Operation {
	return &operation.Operation{Use: "runbook run [RUNBOOK]", Summary: "Run a runbook, by its built-in name or from a file", IsAction: true,
		Help: `Each step has the same guards as its command, and all steps share one incident ID.
--dry-run prints the plan of each step that does not depend on an earlier change.
After a crash or a stop, --resume continues the run and does not repeat finished steps.`,
		Example: "spillway runbook run triage --set queue=orders\nspillway runbook run replay-after-fix --set queue=orders.dlq --yes --reason 'fixed in v42'",
		New:     func() operation.Request { return &runRequest{} }}
}

type checkRequest struct{ runbook string }

func (r *checkRequest) Bind(f *pflag.FlagSet) {
	operation.TextFlag(f, &r.runbook, "runbook", "FILE", "a built-in runbook's name, or a file")
}

// CheckResult is the output of `runbook check`.
type CheckResult struct {
	*Runbook
	Steps int  `json:"steps"`
	OK    bool `json:"ok"`
}

// Print writes one line.
func (c CheckResult) Print(w io.Writer) {
	text.Printf(w, "%s is valid: %s, %s.\n", c.Name, text.FormatPlural(len(c.Params), "parameter"), text.FormatPlural(c.Steps, "step"))
}

func (r *checkRequest) Run(context.Context, *operation.Invocation) (operation.Result, error) {
	book, err := Load(r.runbook)
	if err != nil {
		return nil, err
	}
	return CheckResult{book, len(book.steps), true}, nil
}

type listRequest struct{ checkRequest }

// ListResult is the output of `runbook list`.
type ListResult struct {
	Runbooks []*Runbook `json:"runbooks"`
	Text     string     `json:"text,omitempty"` // the source of the runbook that was named
}

func (r *listRequest) Run(context.Context, *operation.Invocation) (operation.Result, error) {
	if r.runbook == "" {
		return ListResult{Runbooks: ListBuiltIn()}, nil
	}
	book, err := Load(r.runbook)
	if err != nil {
		return nil, err
	}
	return ListResult{[]*Runbook{book}, string(book.file.Text)}, nil
}

// Print writes a table, or the runbook that was named.
func (l ListResult) Print(w io.Writer) {
	if l.Text != "" {
		_, _ = io.WriteString(w, text.EscapeMultiline(l.Text))
		return
	}
	var rows [][]string
	for _, book := range l.Runbooks {
		var params []string
		for _, p := range book.Params {
			params = append(params, p.Name)
			if p.Default != nil {
				params[len(params)-1] += "=" + *p.Default
			}
		}
		rows = append(rows, []string{book.Name, strings.Join(params, " "), book.Description})
	}
	text.WriteTable(w, []string{"NAME", "PARAMETERS", "DESCRIPTION"}, rows)
}
