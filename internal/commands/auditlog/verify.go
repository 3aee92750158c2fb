package auditlog

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// AuditVerifyOperation is the audit verify command.
var AuditVerifyOperation = &operation.Operation{
	Use:     "audit verify",
	Summary: "Check that no record or ledger was edited, removed or reordered",
	Help:    "If verification fails, reports the first invalid record and exits 1.",
	Example: "spillway audit verify\nspillway audit verify --from ana.zip",
	New:     func() operation.Request { return &verifyOptions{} },
}

type verifyOptions struct{ queryOptions }

func (o *verifyOptions) Bind(flags *pflag.FlagSet) { o.bindFromFlag(flags) }

// VerifyResult is the result of audit verify.
type VerifyResult struct {
	OK   bool                 `json:"ok"`
	Logs []audit.Verification `json:"logs"`
}

// verifyStores verifies each store. problems has one message for each store that failed.
func verifyStores(stores []*audit.Store) (v *VerifyResult, problems []string, err error) {
	v, problems = &VerifyResult{OK: true}, []string{}
	for _, store := range stores {
		verification, err := store.Verify()
		if err != nil {
			return nil, nil, err
		}
		v.Logs = append(v.Logs, verification)
		if !verification.OK {
			v.OK = false
			problems = append(problems, verification.Store+": "+*verification.Problem)
		}
	}
	return v, problems, nil
}

func (o *verifyOptions) Run(_ context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		v, problems, err := verifyStores(stores)
		if err != nil {
			return nil, err
		}
		if !v.OK {
			err = fmt.Errorf("%s; compare it with a backup, or with the records that audit_command received", problems[0])
		}
		return v, err
	})
}

// Print writes a line for each log that passed verification. The error of Run reports a failed one.
func (v *VerifyResult) Print(w io.Writer) {
	for _, verification := range v.Logs {
		if verification.OK {
			text.Printf(w, "%s is valid: %s and %s.\n",
				verification.Store, text.FormatPlural(verification.Records, "record"), text.FormatPlural(verification.Ledgers, "ledger"))
		}
		for _, note := range verification.Notes {
			text.Printf(w, "  %s\n", note)
		}
	}
}
