package diagnosis

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// ConsumerListOperation is the consumers command.
var ConsumerListOperation = &operation.Operation{
	Use:     "consumers QUEUE",
	Summary: "List a queue's consumers, worst first",
	Help: `Shows each consumer's connection, prefetch, unacked count, ack rate and idle time, and whether
the queue's verdict counts it as hung. Other users' connections require the monitoring tag.`,
	Example: "spillway consumers orders",
	New:     func() operation.Request { return &consumerListOptions{} },
}

// ConsumerList is the result of the consumers command.
type ConsumerList struct {
	Queue     string                    `json:"queue"`
	Consumers []diagnose.ConsumerStatus `json:"consumers"`
	// Notes explains the values that are unknown.
	Notes []string `json:"notes"`
	// KickCommand closes the connections of the hung consumers. It is nil if there are none.
	KickCommand *string `json:"kick_command"`

	verdict *diagnose.Verdict
}

type consumerListOptions struct{ queue string }

func (o *consumerListOptions) Bind(flags *pflag.FlagSet) {
	operation.QueueFlag(flags, &o.queue, "queue", "queue name")
}

func (o *consumerListOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	environment, err := env.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	client := environment.Client
	// A snapshot omits a missing queue, whereas this error suggests a similar name.
	if _, err := client.FetchQueue(ctx, o.queue); err != nil {
		return nil, err
	}
	key := diagnose.Key{Vhost: client.Vhost, Name: o.queue}
	observer := observe.New(client, observe.Scope{})
	observer.SetFocus(key)
	snapshot, err := observer.FetchQueues(ctx, []string{o.queue})
	if err != nil {
		return nil, err
	}
	if snapshot.IsCollectorDisabled {
		return nil, fmt.Errorf("cannot list the consumers of queue %q: the broker's metrics collector is disabled; run `rabbitmqctl list_consumers`", o.queue)
	}
	verdicts := diagnose.Classify(snapshot, environment.ClassifierOptions)
	queueIndex := slices.IndexFunc(snapshot.Queues, func(q diagnose.Queue) bool { return q.Key() == key })
	verdictIndex := slices.IndexFunc(verdicts, func(v *diagnose.Verdict) bool { return v.Name == o.queue })
	if queueIndex < 0 || verdictIndex < 0 {
		return nil, fmt.Errorf("cannot read the statistics of queue %q; run `spillway doctor` to find the cause", o.queue)
	}
	queue, verdict := &snapshot.Queues[queueIndex], verdicts[verdictIndex]
	list := &ConsumerList{Queue: o.queue, Consumers: diagnose.ListConsumerStatuses(queue, verdict, snapshot.At), verdict: verdict}
	list.Notes = explainUnknownValues(queue)
	if addresses := list.listHungConnections(); len(addresses) > 0 {
		argv := diagnose.NewConnectionNames(queue.ConsumerDetails).BuildKickArgv(o.queue, addresses...)
		list.KickCommand = new(diagnose.FormatCommandLine(argv, environment.ClassifierOptions.Flags(client.Vhost)))
	}
	return list, nil
}

func (l *ConsumerList) listHungConnections() (addresses []string) {
	for _, consumer := range l.Consumers {
		if consumer.IsKnownHung() && consumer.Connection != nil {
			addresses = append(addresses, *consumer.Connection)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// explainUnknownValues returns one sentence for each reason why a value of a consumer of queue is unknown.
func explainUnknownValues(queue *diagnose.Queue) []string {
	notes := []string{}
	if queue.Consumers == nil {
		notes = append(notes, "The broker has not reported the queue's consumers: the queue is down, or less than 10 s old.")
	}
	addNote := func(note string, isAffected func(diagnose.Consumer) bool) {
		if slices.ContainsFunc(queue.ConsumerDetails, isAffected) {
			notes = append(notes, note)
		}
	}
	addNote("Some channels are not listed: they are less than 10 s old, or belong to another user and this user lacks the monitoring tag.",
		func(c diagnose.Consumer) bool { return c.Unacked == nil && !c.HasNoCounters })
	addNote("The broker counts deliveries and acks only for AMQP 0-9-1 consumers.", func(c diagnose.Consumer) bool { return c.HasNoCounters })
	addNote("The broker reports no message rates for this queue.", func(diagnose.Consumer) bool { return queue.DepthOnly })
	addNote("An auto-ack consumer sends no acks, so the statistics cannot show whether it is hung.", func(c diagnose.Consumer) bool { return c.AutoAck })
	addNote("A shared channel has several consumers, of any queue. The broker reports only their totals, so acks for another queue can hide a hang.",
		func(c diagnose.Consumer) bool { return c.ChannelConsumerCount > 1 })
	return notes
}

// Print writes the verdict, a table of the consumers, the notes and the kick command.
func (l *ConsumerList) Print(w io.Writer) {
	text.Printf(w, "%s is %s. %s\n", l.Queue, l.verdict.State, l.verdict.Summary)
	var rows [][]string
	for _, consumer := range l.Consumers {
		rows = append(rows, FormatConsumerRow(consumer))
	}
	if len(rows) > 0 {
		text.Printf(w, "\n")
		text.WriteTable(w, []string{"CONNECTION", ">PREFETCH", ">UNACKED", ">ACK RATE", ">IDLE", "STATUS"}, rows)
	} else if len(l.Notes) == 0 {
		text.Printf(w, "The queue has no consumers.\n")
	}
	for _, note := range l.Notes {
		text.Printf(w, "\n%s\n", note)
	}
	if l.KickCommand != nil {
		text.Printf(w, "\nClose the hung connections, so that the broker redelivers their messages:\n  %s\n", *l.KickCommand)
	}
}

// FormatConsumerRow returns the unescaped cells of consumer: connection, prefetch, unacked count, ack rate, idle time and status.
func FormatConsumerRow(consumer diagnose.ConsumerStatus) []string {
	prefetch := text.FormatOptional(consumer.Prefetch, text.FormatCount)
	if consumer.IsAutoAck {
		prefetch = "auto-ack"
	} else if consumer.Prefetch != nil && *consumer.Prefetch == 0 {
		prefetch = "unlimited"
	}
	unacked, ackRate := text.FormatOptional(consumer.Unacked, text.FormatCount), text.FormatOptional(consumer.AckRate, text.FormatRate)
	if totals := consumer.SharedChannel; totals != nil {
		if consumer.Unacked == nil && totals.Unacked != nil {
			unacked = "≤" + text.FormatCount(*totals.Unacked)
		}
		if consumer.AckRate == nil && totals.AckRate != nil {
			ackRate = "≤" + text.FormatRate(*totals.AckRate)
		}
	}
	return []string{consumer.DisplayName, prefetch, unacked, ackRate, text.FormatOptional(consumer.IdleSeconds, text.FormatSeconds), formatConsumerState(consumer)}
}

func formatConsumerState(consumer diagnose.ConsumerStatus) string {
	switch {
	case consumer.IsStandby:
		return "standby"
	case consumer.IsHung == nil:
		return "unknown"
	case *consumer.IsHung:
		return "hung"
	case consumer.SharedChannel != nil:
		return "shared channel"
	}
	return "ok"
}
