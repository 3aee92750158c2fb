package auditlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// AuditExportOperation is the audit export command.
var AuditExportOperation = &operation.Operation{
	Use:     "audit export",
	Summary: "Export records, ledgers and time series as a bundle",
	Help:    "Every audit command that reads the log accepts bundles with --from, and merges them into one timeline.",
	Example: "spillway audit export --incident INC-7 --file ana.zip",
	New:     func() operation.Request { return &exportOptions{} },
}

type exportOptions struct {
	queryOptions
	file string
}

func (o *exportOptions) Bind(flags *pflag.FlagSet) {
	operation.TextFlag(flags, &o.file, "file", "FILE", "output file; it must not exist (default spillway-INCIDENT-ACTOR.zip)")
	o.bindFilterFlags(flags)
}

// ExportResult is the result of audit export.
type ExportResult struct {
	File    string `json:"file"`
	Records int    `json:"records"`
}

// Print writes the result as one line.
func (e ExportResult) Print(w io.Writer) {
	text.Printf(w, "Saved %s and their ledgers in %s.\n", text.FormatPlural(e.Records, "record"), e.File)
}

var nonAlphanumericPattern = regexp.MustCompile(`[^\pL\pN]+`)

func (o *exportOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	path := o.file
	if path == "" {
		path = nonAlphanumericPattern.ReplaceAllString("spillway "+o.filter.Incident+" "+env.Identity().Actor, "-") + ".zip"
	}
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		// A bundle cannot reveal records that were removed from its source log, so the source is verified first.
		_, problems, err := verifyStores(stores)
		if err != nil {
			return nil, err
		}
		if len(problems) > 0 {
			return nil, fmt.Errorf("%s; a bundle would hide that, so share the state directory instead, which --from also accepts", problems[0])
		}
		events, err := o.selectEvents(env, stores)
		if err != nil {
			return nil, err
		}
		file, err := disk.Create(path)
		if err != nil {
			return nil, err
		}
		recordCount, err := audit.ExportBundle(file, events)
		if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		return ExportResult{path, recordCount}, nil
	})
}
