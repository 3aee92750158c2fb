package e2e

import (
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// recordShovelProtocols returns a client whose shovels are changed by edit, and a function that lists the protocols that it requested.
func (u *testClient) recordShovelProtocols(edit func(definition map[string]any)) (*testClient, func() []string) {
	var protocols lockedBuffer
	proxied := u.startAPIProxy(func(request *http.Request) {
		if request.Method != http.MethodPut || !strings.Contains(request.URL.Path, "/shovel/") {
			return
		}
		var err error
		request.Body, request.ContentLength, err = editJSON(request.Body, func(shovel any) any {
			definition := shovel.(map[string]any)["value"].(map[string]any)
			_, _ = protocols.Write([]byte(definition["src-protocol"].(string) + " "))
			edit(definition)
			return shovel
		})
		if err != nil {
			u.T.Error(err)
		}
	}, nil)
	return proxied, func() []string { return strings.Fields(protocols.String()) }
}

// listExpectedProtocols returns local and fallbacks, or only AMQP 0-9-1 for a broker without local shovels.
func (u *testClient) listExpectedProtocols(fallbacks ...string) []string {
	if !u.isBrokerAtLeast4(2) {
		return []string{"amqp091"}
	}
	return append([]string{"local"}, fallbacks...)
}

func TestLocalShovelMovesEachMessageOnceAndUnchanged(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		const messageCount = 6000
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.DeclareQueue("copies", "classic")
		u.BindQueue("source", "events", "topic", "order.*")
		u.Publish("events", "order.paid", messageCount, func(i int) amqp.Publishing {
			message := brokertest.NewNumberedMessage(i)
			message.Headers["CC"] = []any{"copies"}
			return message
		})
		proxied, listProtocols := u.recordShovelProtocols(func(map[string]any) {})
		outcome := proxied.runAction(0, buildShovelCommand()...)
		assertEqual(u.T, "protocols", listProtocols(), u.listExpectedProtocols())
		assertEqual(u.T, "moved, remaining and duplicates", []int64{outcome.Moved, *outcome.Remaining, outcome.Duplicates}, []int64{messageCount, 0, 0})
		assertEqual(u.T, "reconciled", outcome.Reconciled, new(true))
		moved := u.DrainQueue("work")
		assertEqual(u.T, "IDs", brokertest.ParseIDs(moved), brokertest.ListIDs(messageCount, nil))
		assertEqual(u.T, "routing key", moved[0].RoutingKey, "order.paid")
		assertEqual(u.T, "ready counts", []int{u.FetchReadyCount("source"), u.FetchReadyCount("copies")}, []int{0, 0})
	})
}

func TestLocalShovelCountsWhileApplicationsUseBothQueues(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.declareShovelQueues(queueType, queueType, 1000)
		u.startConsumer("work", 50, ackDelivery)
		proxied, _ := u.recordShovelProtocols(func(map[string]any) { u.publishRange("source", 1000, 30) })
		assertEqual(u.T, "moved", proxied.runAction(0, buildShovelCommand()...).Moved, 1000)
		u.WaitForReadyCount("source", 30)
	})
}

func TestShovelUsesAMQP091IfLocalLoginFails(t *testing.T) {
	u := newTestClient(t)
	u.declareShovelQueues("classic", "classic", 100)
	proxied, listProtocols := u.recordShovelProtocols(func(definition map[string]any) {
		if definition["src-protocol"] == "local" {
			definition["src-uri"] = "amqp://unknown@/" + u.Vhost.Vhost
		}
	})
	assertEqual(t, "moved", proxied.runAction(0, buildShovelCommand()...).Moved, 100)
	assertEqual(t, "protocols", listProtocols(), u.listExpectedProtocols("amqp091"))
	u.drainAndAssertIDs("work", brokertest.ListIDs(100, nil))
}
