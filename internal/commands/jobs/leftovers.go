package jobs

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/text"
)

// RemainingResource is a resource that the action ID created and that is still on the broker.
type RemainingResource struct {
	ID       string         `json:"id"`
	Queue    string         `json:"queue"`
	What     audit.Resource `json:"what"`
	Messages *int64         `json:"messages"`
	Overdue  bool           `json:"overdue"`
}

// String describes the resource and the command that removes it.
func (l RemainingResource) String() string {
	description := l.What.String()
	if l.Messages != nil {
		description += ", with " + text.FormatPlural(*l.Messages, "message")
	}
	if l.Overdue {
		description += ", OVERDUE"
	}
	return description + "; `" + text.ShellJoin("spillway", "undo", l.ID) + "` reverses it"
}

// PrintRemainingResources writes leftovers under a heading. It writes nothing if there are none.
func PrintRemainingResources(w io.Writer, leftovers []RemainingResource) {
	if len(leftovers) > 0 {
		text.Printf(w, "\nLeft on the broker:\n")
	}
	for _, leftover := range leftovers {
		text.Printf(w, "  %s\n", leftover.String())
	}
}

// listBrokerLeftovers returns the holding queues among queues, and Spillway's shovels.
func listBrokerLeftovers(ctx context.Context, client *broker.Client, queues []management.Queue) []RemainingResource {
	leftovers := []RemainingResource{}
	for _, queue := range queues {
		if messages.IsHoldingQueue(queue.Name) {
			holder := lock.ParseHolder(queue)
			resource := audit.Resource{Kind: audit.ResourceHoldingQueue, Name: queue.Name}
			leftovers = append(leftovers, RemainingResource{ID: holder.ID, Queue: holder.Queue, What: resource, Messages: queue.Ready.Ptr()})
		}
	}
	shovels, err := client.ListShovels(ctx)
	debuglog.IgnoreError("list shovels", err) // A user who may not list shovels cannot have created one.
	for _, shovel := range shovels {
		if actionID, isSpillwayShovel := strings.CutPrefix(shovel.Name, messages.ShovelName("")); isSpillwayShovel {
			queue, _ := shovel.Value.LookupString("src-queue")
			leftovers = append(leftovers, RemainingResource{ID: actionID, Queue: queue, What: newShovelResource(actionID)})
		}
	}
	return leftovers
}

func newShovelResource(actionID string) audit.Resource {
	return audit.Resource{Kind: audit.ResourceShovel, Name: messages.ShovelName(actionID)}
}

// listLeaseLeftovers returns the temporary settings that have not been restored.
// Only the audit log of the machine that ran the prefetch_command records them.
func listLeaseLeftovers(ctx context.Context, environment *action.Environment) ([]RemainingResource, error) {
	overview, err := environment.Client.FetchOverview(ctx)
	if err != nil {
		return nil, err
	}
	timeline, err := environment.Log.Store().ReadTemporaryChanges()
	if err != nil {
		return nil, err
	}
	var leftovers []RemainingResource
	for _, event := range timeline.Events {
		isOpenLease := event.Until != nil && event.Status != audit.Running && event.UndoneBy == "" && event.Undoes == ""
		if !isOpenLease || event.Cluster != overview.Cluster || event.Vhost != environment.Client.Vhost {
			continue
		}
		for _, resource := range event.Leaves {
			leftovers = append(leftovers, RemainingResource{ID: event.ID, Queue: event.Queue, What: resource, Overdue: time.Now().After(*event.Until)})
		}
	}
	return leftovers, nil
}
