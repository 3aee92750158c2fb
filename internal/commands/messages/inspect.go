package messages

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/operation"
)

// InspectOperation is the inspect command.
var InspectOperation = &operation.Operation{
	Use:     "inspect QUEUE",
	Summary: "Group a queue's messages by task, origin, reason and error",
	Help: `IDs and numbers in error texts are normalized, so that similar errors form one group. HTTP status
codes are kept, and a Python traceback is grouped by its last exception. Each group shows the
--where expression that selects it. The messages keep their content and order.`,
	Example: `spillway inspect orders.dlq
spillway inspect orders.dlq --by headers.tenant --where 'reason == "rejected"'`,
	New: func() operation.Request { return &inspectOptions{} },
}

type inspectOptions struct {
	selectionFlags
	queue string
	by    *expression.Program
}

func (o *inspectOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "queue to scan")
	operation.ExpressionFlag(f, &o.by, "by", expression.Compile, message.VariableTypes, "group by the value of this expression instead")
	o.bindSelectionFlags(f, "stop after this many matching messages")
}

func (o *inspectOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	grouper := newMessageGrouper(o.by, o.Where)
	result, err := o.scanQueue(ctx, env, o.queue, grouper.addMessage)
	if err != nil {
		return nil, err
	}
	return &Inspection{Queue: o.queue, Ready: result.InitialCount, Scanned: result.ScannedCount, Complete: result.IsComplete,
		Matched: result.SelectedCount, Groups: grouper.listGroups(), Ungrouped: grouper.ungroupedCount}, nil
}
