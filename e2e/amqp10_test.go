package e2e

import (
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// The subtests share a private broker, because one AMQP 1.0 connection makes Spillway sample the queues of every vhost.
func TestAMQP10Messages(t *testing.T) {
	if newTestClient(t).isRabbitMQ3() {
		t.Skip("native AMQP 1.0 requires RabbitMQ 4")
	}
	broker := brokertest.StartIsolatedBroker(t, localbroker.Options{})
	runSubtest := func(name string, test func(u *testClient)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTestClientFor(brokertest.NewVhostOn(t, broker)))
		})
	}
	for _, queueType := range brokertest.QueueTypes {
		runSubtest("conversion is refused/"+queueType, func(u *testClient) { testAMQP10ConversionIsRefused(u, queueType) })
	}
	runSubtest("a UUID property survives scans/default delivery limit", func(u *testClient) { testUUIDPropertySurvivesScans(u, amqp.Table{}, 22) })
	runSubtest("a UUID property survives scans/delivery limit 3", func(u *testClient) { testUUIDPropertySurvivesScans(u, buildDeliveryLimit(3), 6) })
}

func (u *testClient) openAMQP10Session() *amqp10.Session {
	u.T.Helper()
	conn, err := amqp10.Dial(u.T.Context(), u.URL(), &amqp10.ConnOptions{HostName: "vhost:" + u.Vhost.Vhost})
	brokertest.RequireNoError(u.T, err)
	u.T.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(u.T.Context(), nil)
	brokertest.RequireNoError(u.T, err)
	return session
}

func (u *testClient) publishAMQP10(queue string, message *amqp10.Message) {
	u.T.Helper()
	sender, err := u.openAMQP10Session().NewSender(u.T.Context(), "/queues/"+queue, nil)
	brokertest.RequireNoError(u.T, err)
	message.Header = &amqp10.MessageHeader{Durable: true, Priority: 4}
	message.Data = [][]byte{[]byte("{}")}
	brokertest.RequireNoError(u.T, sender.Send(u.T.Context(), message, nil))
}

// drainAMQP10 waits until queue has messageCount ready messages, and consumes them.
func (u *testClient) drainAMQP10(queue string, messageCount int) (messages []*amqp10.Message) {
	u.T.Helper()
	u.WaitForReadyCount(queue, messageCount)
	receiver, err := u.openAMQP10Session().NewReceiver(u.T.Context(), "/queues/"+queue, nil)
	brokertest.RequireNoError(u.T, err)
	for range messageCount {
		message, err := receiver.Receive(u.T.Context(), nil)
		brokertest.RequireNoError(u.T, err)
		brokertest.RequireNoError(u.T, receiver.AcceptMessage(u.T.Context(), message))
		messages = append(messages, message)
	}
	brokertest.RequireNoError(u.T, receiver.Close(u.T.Context()))
	return messages
}

func testAMQP10ConversionIsRefused(u *testClient, queueType string) {
	u.DeclareQueue("source", queueType)
	u.DeclareQueue("work", queueType)
	properties := &amqp10.MessageProperties{MessageID: uint64(7), Subject: new("paid"), To: new("/queues/source"), GroupSequence: new(uint32(3))}
	u.publishAMQP10("source", &amqp10.Message{Properties: properties})
	for _, args := range [][]string{{"forward", "source", "--to", "work"}, {"forward", "source", "--to", "work", "--engine", "shovel"}, {"republish", "source"}} {
		command := u.startAction(args...)
		assertEqual(u.T, "guard", command.waitForResult(4).Guard, routing.GuardAMQP10)
		command.assertOutputContains("subject", "group-sequence")
	}
	assertEqual(u.T, "properties", u.drainAMQP10("source", 1)[0].Properties, properties)

	u.publishAMQP10("source", &amqp10.Message{Properties: properties})
	u.runAction(0, "forward", "source", "--to", "work", "--allow", routing.GuardAMQP10)
	u.drainAndAssertIDs("work", []int{7})
}

func testUUIDPropertySurvivesScans(u *testClient, arguments amqp.Table, scanCount int) {
	u.DeclareQueue("source", "quorum", arguments)
	u.PublishNumbered("source", 3)
	u.publishAMQP10("source", &amqp10.Message{Properties: &amqp10.MessageProperties{MessageID: "3"}, ApplicationProperties: map[string]any{"id": amqp10.UUID{1}}})
	u.publishRange("source", 4, 3)
	for range scanCount {
		u.startCLI("inspect", "source").assertExitCode(1, 4).assertOutputContains("source", "AMQP 1.0")
		u.WaitForReadyCount("source", 7)
	}
	countByID := map[any]int{}
	for _, message := range u.drainAMQP10("source", 7) {
		countByID[message.Properties.MessageID]++
	}
	assertEqual(u.T, "copies of each message", countByID, map[any]int{"0": 1, "1": 1, "2": 1, "3": 1, "4": 1, "5": 1, "6": 1})
}
