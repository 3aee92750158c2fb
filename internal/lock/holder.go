// Package lock keeps two actions from changing one queue at the same time.
// A lock is an exclusive queue, so it applies across machines and the broker releases it when its holder disconnects.
package lock

import (
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// The kinds of lock. They are independent: a move of a queue's messages does not block an action on its consumers.
const (
	KindMessages  = "lock"
	KindConsumers = "lock-consumers"
)

const (
	idArgument    = "x-spillway-id"
	sinceArgument = "x-spillway-since"
	// destinationArgument marks the lock that a job holds on a destination, in addition to that of its source.
	destinationArgument = "x-spillway-destination"
	// maxArgumentLength, in characters, keeps a long --reason from exceeding the frame size of queue.declare.
	maxArgumentLength = 300
)

// Holder is the job that holds a lock. It is stored in the arguments of the lock's queue, which the management API shows to every user.
type Holder struct {
	ID      string    `json:"id"`
	Action  string    `json:"action"`
	Queue   string    `json:"queue"`
	Actor   string    `json:"actor"`
	Machine string    `json:"machine"`
	Reason  string    `json:"reason"`
	Since   time.Time `json:"since"`
	// LeaseName is the name of the lock's queue if the lock is a Lease. Only ListHolders sets it.
	LeaseName string `json:"-"`
}

func (h *Holder) mapFieldsByArgument() map[string]*string {
	return map[string]*string{idArgument: &h.ID, "x-spillway-action": &h.Action, "x-spillway-queue": &h.Queue,
		"x-spillway-actor": &h.Actor, "x-spillway-machine": &h.Machine, "x-spillway-reason": &h.Reason}
}

// Arguments returns the queue arguments that ParseHolder reads.
func (h Holder) Arguments() amqp.Table {
	arguments := amqp.Table{sinceArgument: h.Since.UTC().Format(time.RFC3339)}
	for key, field := range h.mapFieldsByArgument() {
		arguments[key] = text.Truncate(strings.ToValidUTF8(*field, "?"), maxArgumentLength)
	}
	return arguments
}

// ParseHolder reads the holder from the arguments of queue. A missing argument leaves its field zero.
func ParseHolder(queue management.Queue) Holder {
	var holder Holder
	for key, field := range holder.mapFieldsByArgument() {
		*field, _ = queue.Arguments.LookupString(key)
	}
	if since, isSet := queue.Arguments.LookupString(sinceArgument); isSet {
		var err error
		holder.Since, err = time.Parse(time.RFC3339, since)
		debuglog.IgnoreError("parse "+sinceArgument, err)
	}
	return holder
}

// ListHolders returns the running jobs, oldest first, given all queues of a vhost.
func ListHolders(queues []management.Queue) []Holder {
	var holders []Holder
	for _, queue := range queues {
		isLock := strings.HasPrefix(queue.Name, endpoint.Prefix+KindMessages) // also a prefix of KindConsumers
		if isLock && isAvailable(queue) && queue.Arguments[destinationArgument] == nil {
			holder := ParseHolder(queue)
			if queue.Arguments[leaseExpiryArgument] != nil {
				holder.LeaseName = queue.Name
			}
			holders = append(holders, holder)
		}
	}
	slices.SortFunc(holders, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	return holders
}

func isAvailable(queue management.Queue) bool {
	return queue.State != "down" && queue.State != "stopped" && queue.State != "crashed"
}
