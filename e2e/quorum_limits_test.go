package e2e

import (
	"encoding/json"
	"net/http"
	"strconv"
	"testing"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestMoveKeepsPriorityZeroBelowTheDefaultPriority(t *testing.T) {
	u := newTestClient(t)
	if !u.isBrokerAtLeast4(3) {
		t.Skip("a quorum queue has strict priorities from RabbitMQ 4.3")
	}
	u.DeclareQueue("source", "quorum")
	u.DeclareQueue("work", "quorum")
	// The AMQP client omits a priority of 0, so these are published through the management API.
	for priority := range 3 {
		body, err := json.Marshal(map[string]any{"routing_key": "source", "payload": "{}", "payload_encoding": "string",
			"properties": map[string]any{"priority": priority, "message_id": strconv.Itoa(priority)}})
		brokertest.RequireNoError(t, err)
		brokertest.RequireNoError(t, u.CallAPI(t.Context(), http.MethodPost, "exchanges/"+u.Vhost.Vhost+"/amq.default/publish", body))
	}
	u.WaitForReadyCount("source", 3)
	u.runAction(0, "forward", "source", "--to", "work")
	u.drainAndAssertIDs("work", []int{2, 1, 0})
}

func TestHeavyScanOfLargeQuorumQueueUnderLowChannelMaxRepublishesNothing(t *testing.T) {
	u := newTestClient(t)
	// RabbitMQ 4.4 has this channel_max by default. The run on it is not part of CI, so it can use a larger queue.
	messageCount := 500_000
	if !u.isBrokerAtLeast4(4) {
		messageCount = 30_000
		u = newTestClientFor(brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{Config: "channel_max = 256"})))
	}
	assertEqual(t, "channel_max", u.Conn().Config.ChannelMax, 256)
	u.DeclareQueue("source", "quorum")
	u.PublishNumbered("source", messageCount)
	u.runCLI(0, "peek", "source", "--limit", "1")
	scan := decodeJSON[scanResult](u.runCLI(0, "inspect", "source", "-o", "json"))
	assertEqual(t, "complete", scan.Complete, new(scan.Scanned == messageCount))
	u.WaitForReadyCount("source", messageCount)
	head, _, err := u.Channel().Get("source", true)
	brokertest.RequireNoError(t, err)
	assertEqual(t, "ID and delivery count of the head", []any{head.MessageId, getDeliveryCount(head)}, []any{"0", 2})
}
