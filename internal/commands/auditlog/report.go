package auditlog

import (
	"context"
	"errors"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/audit/report"
	"github.com/spillway-mq/spillway/internal/history"
	"github.com/spillway-mq/spillway/internal/operation"
)

// AuditReportOperation is the audit report command.
var AuditReportOperation = &operation.Operation{
	Use:     "audit report",
	Summary: "Write an incident's timeline as Markdown, HTML or CSV",
	Help: `Opens with the cause, start, time to detect, time to recover, peak depth and longest wait. Where the log
ends before the recovery, history completes it; without history, the report says what is missing.
The HTML report is one self-contained file, with charts of rates and depth on which the actions are marked.`,
	Example: "spillway audit report --incident INC-7 --output html > INC-7.html",
	Formats: []string{"md", "html", "csv"},
	New:     func() operation.Request { return &reportOptions{} },
}

type reportOptions struct {
	queryOptions
	historyFlags app.HistoryFlags
	skipHistory  bool
}

func (o *reportOptions) Bind(flags *pflag.FlagSet) {
	o.bindFilterFlags(flags)
	operation.TextFlag(flags, &o.historyFlags.URL, "history", "URL", "Prometheus query API that completes the curves; by default the broker's last hour")
	operation.TextFlag(flags, &o.historyFlags.Cluster, "cluster", "NAME", "cluster to read, if Prometheus has several")
	o.historyFlags.Timeout = history.DefaultTimeout
	operation.DurationFlag(flags, &o.historyFlags.Timeout, "history-timeout", "timeout of each request to Prometheus")
	flags.BoolVar(&o.skipHistory, "no-history", false, "read only the log, and contact no server")
}

func (o *reportOptions) ValidateFlags() error {
	if o.skipHistory && o.historyFlags.URL != "" {
		return errors.New("--history and --no-history conflict; remove one")
	}
	return nil
}

func (o *reportOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.withStores(env, func(stores []*audit.Store) (operation.Result, error) {
		var group errgroup.Group
		var result *report.Report
		var problems []string
		group.Go(func() (err error) {
			_, problems, err = verifyStores(stores)
			return err
		})
		group.Go(func() error {
			events, err := o.selectEvents(env, stores)
			if err == nil {
				result, err = report.New(o.filter.Incident, events)
			}
			return err
		})
		if err := group.Wait(); err != nil {
			return nil, err
		}
		for _, problem := range problems {
			env.Notifyf("Audit log verification failed: %s.", problem)
		}
		result.Warnings = problems
		if err := o.completeFromHistory(ctx, env.Env, result); err != nil {
			return nil, err
		}
		return result, nil
	})
}
