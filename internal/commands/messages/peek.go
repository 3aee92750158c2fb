package messages

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// PeekOperation is the peek command.
var PeekOperation = &operation.Operation{
	Use:     "peek QUEUE",
	Summary: "Show individual messages",
	Help: `Shows messages from the head of the queue, and requeues them unchanged and in order.
A body in gzip, deflate or zstd is shown decompressed.`,
	Example: `spillway peek orders.dlq --limit 3
spillway peek orders.dlq --where 'message_id == "4711"' --output json`,
	New: func() operation.Request { return &peekOptions{selectionFlags: selectionFlags{limit: defaultPeekLimit}} },
}

const (
	// defaultPeekLimit is the default of --limit.
	defaultPeekLimit = 10
	// maxPeekBytes bounds the memory that the result uses.
	maxPeekBytes = 64 << 20
	// peekOverheadBytes is the estimated size of the properties and headers of one message.
	peekOverheadBytes = 4096
)

type peekOptions struct {
	selectionFlags
	queue string
}

func (o *peekOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "queue to scan")
	o.bindSelectionFlags(f, "maximum number of messages to show")
}

// PeekResult is the result of peek.
type PeekResult struct {
	Queue    string        `json:"queue"`
	Ready    int64         `json:"ready"`
	Scanned  int64         `json:"scanned"`
	Complete bool          `json:"complete"`
	Messages []MessageView `json:"messages"`
}

func (o *peekOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	p, totalBytes, omittedCount := &PeekResult{Queue: o.queue, Messages: []MessageView{}}, 0, 0
	names := slices.DeleteFunc(slices.Collect(maps.Keys(message.VariableTypes)), func(n string) bool { return n == "body" || n == "error_group" })
	result, err := o.scanQueue(ctx, env, o.queue, func(m *message.Message, failure func() message.Failure) {
		if totalBytes > maxPeekBytes {
			omittedCount++
			return
		}
		view := newMessageView(m, m.BuildVariables(names, failure))
		totalBytes += len(view.body) + peekOverheadBytes
		p.Messages = append(p.Messages, view)
	})
	if err != nil {
		return nil, err
	}
	p.Ready, p.Scanned, p.Complete = result.InitialCount, result.ScannedCount, result.IsComplete
	if omittedCount > 0 {
		env.Notifyf("%s omitted, because the output exceeds %s; use `spillway archive` to save them all.", text.FormatPlural(omittedCount, "message"),
			text.FormatBytes(maxPeekBytes))
	}
	return p, nil
}

// Print writes each message.
func (p *PeekResult) Print(w io.Writer) {
	for i, m := range p.Messages {
		text.Printf(w, "── %d ──\n", i+1)
		_, _ = io.WriteString(w, strings.Join(m.FormatLines(), "\n")+"\n\n")
	}
	text.Printf(w, "Showed %s of the %s in %s.\n", text.FormatCount(len(p.Messages)), text.FormatPlural(p.Ready, "message"), p.Queue)
}
