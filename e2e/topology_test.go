package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// runForEach runs test once for each entry of variants, in parallel, each in its own vhost.
func runForEach[V any](t *testing.T, variants map[string]V, test func(u *testClient, variant V)) {
	t.Parallel()
	for name, variant := range variants {
		t.Run(name, func(t *testing.T) { test(newTestClient(t), variant) })
	}
}

// runForEachQueueTypeAndVariant runs test for every combination of a queue type and an entry of variants.
func runForEachQueueTypeAndVariant[V any](t *testing.T, variants map[string]V, test func(u *testClient, queueType string, variant V)) {
	t.Parallel()
	for _, queueType := range brokertest.QueueTypes {
		for name, variant := range variants {
			t.Run(queueType+"/"+name, func(t *testing.T) { test(newTestClient(t), queueType, variant) })
		}
	}
}

func (u *testClient) isRabbitMQ3() bool {
	return strings.HasPrefix(fmt.Sprint(u.Conn().Properties["version"]), "3.")
}

// setPolicy creates a policy that matches only queue. resource is "policies" or "operator-policies".
func (u *testClient) setPolicy(resource, queue string, priority int, definition map[string]any) {
	u.T.Helper()
	body, err := json.Marshal(map[string]any{"pattern": "^" + queue + "$", "apply-to": "queues", "priority": priority, "definition": definition})
	brokertest.RequireNoError(u.T, err)
	u.PutResource(fmt.Sprintf("%s/%s/%s-%d", resource, u.Vhost.Vhost, queue, priority), string(body))
}

// buildUnsupportedPolicy returns a definition that makes the broker skip the whole policy for queueType.
func (u *testClient) buildUnsupportedPolicy(queueType string) map[string]any {
	if queueType == "classic" {
		return map[string]any{"delivery-limit": 10}
	}
	if u.isRabbitMQ3() {
		return map[string]any{"ha-mode": "all"}
	}
	return map[string]any{"queue-mode": "lazy"}
}

// queueStatistics is one entry of the management API's queue list.
type queueStatistics struct {
	Name    string `json:"name"`
	Unacked int    `json:"messages_unacknowledged"`
}

// listQueues reads the vhost's queues without the client under test.
func (u *testClient) listQueues() []queueStatistics {
	u.T.Helper()
	request, err := http.NewRequestWithContext(u.T.Context(), http.MethodGet, u.API()+"/api/queues/"+u.Vhost.Vhost, nil)
	brokertest.RequireNoError(u.T, err)
	request.SetBasicAuth(localbroker.User, u.Password)
	response, err := http.DefaultClient.Do(request)
	brokertest.RequireNoError(u.T, err)
	defer response.Body.Close()
	var queues []queueStatistics
	brokertest.RequireNoError(u.T, json.NewDecoder(response.Body).Decode(&queues))
	return queues
}

// declareEventsExchange declares the direct exchange "events", whose alternate exchange routes to the queue "unrouted".
func (u *testClient) declareEventsExchange() {
	u.T.Helper()
	u.DeclareQueue("unrouted", "classic")
	u.BindQueue("unrouted", "alternate", "fanout", "")
	brokertest.RequireNoError(u.T, u.Channel().ExchangeDeclare("events", "direct", true, false, false, false, amqp.Table{"alternate-exchange": "alternate"}))
}

// buildDeadLetter returns a numbered message whose x-death says that "work" rejected it.
// Unlike a real rejection, it does not depend on the arguments of "work".
func buildDeadLetter(id int) amqp.Publishing {
	message := brokertest.NewNumberedMessage(id)
	message.Headers["x-death"] = []any{amqp.Table{"queue": "work", "reason": "rejected", "count": int64(1),
		"exchange": "events", "routing-keys": []any{"work"}, "time": time.Now()}}
	return message
}

// publishRange publishes count numbered messages to queue, with ids from firstID.
func (u *testClient) publishRange(queue string, firstID, count int) {
	u.T.Helper()
	u.Publish("", queue, count, func(index int) amqp.Publishing { return brokertest.NewNumberedMessage(firstID + index) })
}

// holdUnacked opens a consumer that receives count messages of queue and never acks them.
func (u *testClient) holdUnacked(queue string, count int) *amqp.Channel {
	u.T.Helper()
	readyCount := u.FetchReadyCount(queue)
	channel, err := u.Conn().Channel()
	brokertest.RequireNoError(u.T, err)
	brokertest.RequireNoError(u.T, channel.Qos(count, 0, false))
	_, err = channel.Consume(queue, "", false, false, false, false, nil)
	brokertest.RequireNoError(u.T, err)
	u.WaitForReadyCount(queue, readyCount-count)
	return channel
}
