package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// Each queue has its own range of message ids. Those of "source" start at 0.
const (
	firstWorkID        = 1000
	firstSecondID      = 2000
	secondMessageCount = 40
)

// soakVhost is a vhost that is set up for a case, either for the commands or as the control.
type soakVhost struct {
	*testClient
	drawn    soakCase
	recorder *recorder
	queues   []string
}

func setUpSoakVhost(u *testClient, drawn soakCase) *soakVhost {
	v := &soakVhost{testClient: u, drawn: drawn, recorder: u.newRecorder(), queues: []string{"source", "work", "second", "expired"}}
	v.declareEventsExchange()
	v.DeclareQueue("second", "classic")
	v.DeclareQueue("expired", "classic")
	v.BindQueue("expired", "bound", "fanout", "")
	v.BindQueue("expired", "unbound", "direct", "other-key")
	v.declareQueue("source", drawn.Source)
	v.declareQueue("work", drawn.Work)

	v.publishRange("work", firstWorkID, drawn.Work.MessageCount)
	if drawn.SecondCommand == "forward to work" {
		v.publishRange("second", firstSecondID, secondMessageCount)
	}
	v.Publish("events", "source", drawn.Source.MessageCount, v.buildSourceMessage)
	if drawn.RequeueCount > 0 {
		v.incrementDeliveryCounts("source", v.FetchReadyCount("source"), drawn.RequeueCount)
	}
	if drawn.Source.HasConsumer {
		v.recorder.startConsumer("source", 2, 40*time.Millisecond)
	}
	if drawn.Work.HasConsumer {
		v.recorder.startConsumer("work", 2, 5*time.Millisecond)
	}
	return v
}

func (v *soakVhost) declareQueue(name string, queue soakQueue) {
	settings := map[string]any{"max-length": queue.MaxLength, "max-length-bytes": queue.MaxLengthBytes, "overflow": queue.Overflow,
		"delivery-limit": queue.DeliveryLimit, "dead-letter-exchange": queue.DeadLetterRoute}
	maps.DeleteFunc(settings, func(_ string, value any) bool { return value == 0 || value == "" })
	if queue.HasTTL {
		settings["message-ttl"] = soakTTL.Milliseconds()
	}
	arguments := amqp.Table{}
	if v.drawn.HasPriorities && queue.Type == "classic" {
		arguments["x-max-priority"] = int32(9)
	}
	if queue.ConfiguredBy == "arguments" {
		for key, value := range settings {
			arguments["x-"+key] = value
		}
	} else if len(settings) > 0 {
		v.setPolicy("policies", name, 0, settings)
	}
	if queue.ConfiguredBy == "competing policies" {
		v.setPolicy("policies", name, 5, v.buildUnsupportedPolicy(queue.Type))
	}
	// The queue is declared after its policies, so they apply from its first message.
	v.DeclareQueue(name, queue.Type, arguments)
	brokertest.RequireNoError(v.T, v.Channel().QueueBind(name, name, "events", false, nil))
}

func (v *soakVhost) buildSourceMessage(id int) amqp.Publishing {
	message := brokertest.NewNumberedMessage(id)
	if v.drawn.Command == "replay" {
		message = buildDeadLetter(id)
	}
	if v.drawn.HasPriorities {
		message.Priority = buildPrioritizedMessage(id).Priority
	}
	if v.drawn.HasExpiration {
		message.Expiration = fmt.Sprint(soakTTL.Milliseconds())
	}
	return message
}

// limitWorkQueue sets max-length on "work" and keeps the queue's other settings.
func (v *soakVhost) limitWorkQueue(maxLength int) {
	resource := "operator-policies" // An operator policy is merged with a policy; another policy would replace it.
	if v.drawn.Work.ConfiguredBy == "arguments" {
		resource = "policies"
	}
	v.setPolicy(resource, "work", 9, map[string]any{"max-length": maxLength})
}

func (v *soakVhost) removeBindings() {
	for _, queue := range []string{"source", "work"} {
		brokertest.RequireNoError(v.T, v.Channel().QueueUnbind(queue, queue, "events", nil))
	}
}

// listHoldingQueues returns the queues that forward --park has declared.
func (v *soakVhost) listHoldingQueues() []string {
	var names []string
	for _, queue := range v.listQueues() {
		if strings.HasPrefix(queue.Name, "spillway.park.") {
			names = append(names, queue.Name)
		}
	}
	return names
}

// collectIDs consumes every queue except "unrouted", where a message counts as lost, and returns all ids that were ever consumed.
func (v *soakVhost) collectIDs(expectedIDs []int) []int {
	v.recorder.drainQueues(slices.Concat(v.queues, v.listHoldingQueues())...)
	ids := v.recorder.waitForIDs(expectedIDs)
	if len(subtractIDs(expectedIDs, ids)) == 0 {
		return ids
	}
	// RabbitMQ 3 can omit a queue from one listing while other queues are being declared.
	v.recorder.drainQueues(v.listHoldingQueues()...)
	return v.recorder.waitForIDs(nil)
}
