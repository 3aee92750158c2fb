package broker_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func fetchOverview(t *testing.T, vhost *brokertest.Vhost) management.Overview {
	t.Helper()
	overview, err := vhost.Client().FetchOverview(t.Context())
	brokertest.RequireNoError(t, err)
	return overview
}

func newRabbitMQ4Vhost(t *testing.T) *brokertest.Vhost {
	t.Helper()
	vhost := brokertest.NewVhost(t)
	if fetchOverview(t, vhost).MajorVersion() < 4 {
		t.Skip("native AMQP 1.0 requires RabbitMQ 4")
	}
	return vhost
}

func openAMQP10Session(t *testing.T, vhost *brokertest.Vhost, brokerURL string) (*amqp10.Conn, *amqp10.Session) {
	t.Helper()
	conn, err := amqp10.Dial(t.Context(), brokerURL, &amqp10.ConnOptions{HostName: "vhost:" + vhost.Vhost})
	brokertest.RequireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(t.Context(), nil)
	brokertest.RequireNoError(t, err)
	return conn, session
}

// publishAMQP10 publishes durable messages to address and closes the connection.
func publishAMQP10(t *testing.T, vhost *brokertest.Vhost, address string, messages ...*amqp10.Message) {
	t.Helper()
	conn, session := openAMQP10Session(t, vhost, vhost.URL())
	sender, err := session.NewSender(t.Context(), address, nil)
	brokertest.RequireNoError(t, err)
	for _, m := range messages {
		m.Header = &amqp10.MessageHeader{Durable: true, Priority: 4}
		brokertest.RequireNoError(t, sender.Send(t.Context(), m, nil))
	}
	brokertest.RequireNoError(t, conn.Close())
}

func newAMQP10Order() *amqp10.Message {
	return &amqp10.Message{Data: [][]byte{[]byte("order")}, Properties: &amqp10.MessageProperties{MessageID: uint64(7), Subject: new("paid"),
		To: new("/queues/q"), AbsoluteExpiryTime: new(time.Unix(4e9, 0)), GroupSequence: new(uint32(3))}}
}

func TestSampleNamesAMQP10OnlyFields(t *testing.T) {
	const queue = "orders/eu +1"
	for _, queueType := range brokertest.QueueTypes {
		vhost := newRabbitMQ4Vhost(t)
		vhost.DeclareQueue(queue, queueType)
		vhost.PublishNumbered(queue, 2)
		data := [][]byte{[]byte("a")}
		publishAMQP10(t, vhost, "/queues/"+url.PathEscape(queue), newAMQP10Order(),
			&amqp10.Message{Data: data, ApplicationProperties: map[string]any{"id": amqp10.UUID{1}}},
			&amqp10.Message{Data: [][]byte{{1}, {2}}, Footer: amqp10.Annotations{"x-sum": "1"}},
			&amqp10.Message{Data: data, Properties: &amqp10.MessageProperties{CorrelationID: []byte{1}, CreationTime: new(time.UnixMilli(1700000000123))}},
			&amqp10.Message{Data: data, Properties: &amqp10.MessageProperties{MessageID: amqp10.UUID{1}, GroupID: new("unchanged")}})
		sample, err := vhost.Client().SampleAMQP10Fields(t.Context(), queue, 8)
		brokertest.RequireNoError(t, err)
		expected := broker.AMQP10Sample{MessageCount: 7, AffectedCount: 4, Fields: []string{"absolute-expiry-time", "application-properties",
			"correlation-id", "creation-time", "data sections", "footer", "group-sequence", "message-id", "subject", "to"}}
		if diff := cmp.Diff(expected, sample); diff != "" {
			t.Errorf("%s queue:\n%s", queueType, diff)
		}
		vhost.WaitForReadyCount(queue, 7)
	}
}

func TestSampleOfAMQP091DeadLettersFindsNothingAndPreservesOrder(t *testing.T) {
	for _, queueType := range brokertest.QueueTypes {
		vhost := newRabbitMQ4Vhost(t)
		vhost.CreateDeadLetters(queueType, 0)
		timestamps := []time.Time{{}, time.Now(), time.Unix(time.Now().UnixMilli(), 0), time.Unix(1700000000123456789, 0)}
		vhost.Publish("", "work", 60, func(index int) amqp.Publishing {
			publishing := brokertest.NewNumberedMessage(index)
			publishing.Timestamp = timestamps[index%len(timestamps)]
			publishing.CorrelationId = "urn:uuid:550e8400-e29b-41d4-a716-446655440000"
			publishing.ReplyTo, publishing.AppId, publishing.Type, publishing.Expiration = "replies", "app", "order", "600000"
			publishing.Headers = amqp.Table{"x-correlation-id": []byte{0}, "subject": "s", "eta": nil, "time": time.Now(), "bytes": []byte("a"),
				"count": int64(1), "timelimit": []any{nil, 1}, "stamps": amqp.Table{"a": true}}
			publishing.Body = make([]byte, index*5000)
			return publishing
		})
		vhost.RejectN("work", 60)
		vhost.WaitForReadyCount("dlq", 60)
		sample, err := vhost.Client().SampleAMQP10Fields(t.Context(), "dlq", 40)
		brokertest.RequireNoError(t, err)
		if diff := cmp.Diff(broker.AMQP10Sample{MessageCount: 40}, sample); diff != "" {
			t.Errorf("%s queue:\n%s", queueType, diff)
		}
		messages, returnCounts := readAndRequeue(t, vhost, "dlq", 60)
		for index, m := range messages {
			if m.MessageId != brokertest.NewNumberedMessage(index).MessageId || m.IsAMQP10() || m.Headers["stamps"] == nil || returnCounts[index] > returnCounts[59]+1 {
				t.Errorf("%s queue, index %d: id %s, IsAMQP10 %v, %d returns, headers %v",
					queueType, index, m.MessageId, m.IsAMQP10(), returnCounts[index], m.Headers)
			}
		}
	}
}

func TestDeliveryOfAMQPValueBodyIsAMQP10(t *testing.T) {
	vhost := newRabbitMQ4Vhost(t)
	vhost.DeclareQueue("q", "quorum")
	publishAMQP10(t, vhost, "/queues/q", &amqp10.Message{Value: "text"})
	vhost.Publish("", "q", 1, func(int) amqp.Publishing { return amqp.Publishing{Type: "amqp-1.0", Body: []byte("text")} })
	messages, _ := readAndRequeue(t, vhost, "q", 2)
	if !messages[0].IsAMQP10() || messages[1].IsAMQP10() {
		t.Errorf("IsAMQP10 is %v and %v, expected true and false", messages[0].IsAMQP10(), messages[1].IsAMQP10())
	}
}

func TestAMQP10UsageIsReportedAfterConnectionCloses(t *testing.T) {
	newRabbitMQ4Vhost(t)
	vhost := brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{}))
	userURL := vhost.AddUser("management", ".*", ".*", ".*")
	address, err := endpoint.ParseAddress([]string{userURL}, []string{vhost.API()})
	brokertest.RequireNoError(t, err)
	administrator, user := vhost.Client(), broker.NewClient(address)
	fetchUsage := func(client *broker.Client) bool {
		overview, err := client.FetchOverview(t.Context())
		brokertest.RequireNoError(t, err)
		used, err := client.FetchAMQP10Usage(t.Context(), overview)
		brokertest.RequireNoError(t, err)
		return used
	}
	vhost.DeclareQueue("q", "classic")
	if fetchUsage(administrator) || fetchUsage(user) {
		t.Fatal("usage is reported before any AMQP 1.0 connection")
	}
	publishAMQP10(t, vhost, "/queues/q", newAMQP10Order())
	if !fetchUsage(administrator) {
		t.Error("usage is not reported after an AMQP 1.0 connection has closed")
	}
	openAMQP10Session(t, vhost, userURL)
	brokertest.WaitUntil(t, "usage reported to a user without the monitoring tag", func() bool { return fetchUsage(user) })
}

func TestMoveOnRabbitMQ3PreservesAMQP10Message(t *testing.T) {
	if fetchOverview(t, brokertest.NewVhost(t)).MajorVersion() >= 4 {
		t.Skip("the AMQP 1.0 plugin exists only in RabbitMQ 3")
	}
	vhost := brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, localbroker.Options{Plugins: []string{"rabbitmq_amqp1_0"}}))
	vhost.DeclareQueue("q", "classic")
	vhost.DeclareQueue("moved", "classic")
	order := newAMQP10Order()
	order.Properties.MessageID = "7"
	publishAMQP10(t, vhost, "/amq/queue/q", order)
	messages, _ := readAndRequeue(t, vhost, "q", 1)
	used, err := vhost.Client().FetchAMQP10Usage(t.Context(), fetchOverview(t, vhost))
	if used || err != nil || messages[0].IsAMQP10() {
		t.Errorf("usage is %v with error %v, and IsAMQP10 is %v", used, err, messages[0].IsAMQP10())
	}
	_, channel := openConfirmChannel(t, vhost)
	publishMessage(t, channel, "moved", messages[0].Copy())
	_, session := openAMQP10Session(t, vhost, vhost.URL())
	receiver, err := session.NewReceiver(t.Context(), "/amq/queue/moved", nil)
	brokertest.RequireNoError(t, err)
	moved, err := receiver.Receive(t.Context(), nil)
	brokertest.RequireNoError(t, err)
	if diff := cmp.Diff(order.Properties, moved.Properties); diff != "" {
		t.Error(diff)
	}
}

func TestUUIDPropertyFailsTheAMQP091Delivery(t *testing.T) {
	for _, queueType := range brokertest.QueueTypes {
		vhost := newRabbitMQ4Vhost(t)
		vhost.DeclareQueue("q", queueType)
		vhost.PublishNumbered("q", 3)
		publishAMQP10(t, vhost, "/queues/q", &amqp10.Message{Data: [][]byte{{1}}, ApplicationProperties: map[string]any{"id": amqp10.UUID{1}}})
		vhost.PublishNumbered("q", 3)
		_, channel := openConfirmChannel(t, vhost)
		closed := channel.NotifyClose(make(chan *amqp.Error, 1))
		_, _ = channel.Consume("q", "", false, false, false, false, nil) // the failure may precede the reply
		select {
		case err := <-closed:
			if !amqpconn.IsChannelCrash(err) {
				t.Errorf("%s queue: the channel closed with %v", queueType, err)
			}
		case <-time.After(30 * time.Second):
			t.Errorf("%s queue: the channel is still open", queueType)
		}
		vhost.WaitForReadyCount("q", 7)
	}
}

func TestSampleReportsUnconvertibleHeaderAndRequeues(t *testing.T) {
	vhost := newRabbitMQ4Vhost(t)
	vhost.DeclareQueue("q", "quorum")
	vhost.Publish("", "q", 2, func(int) amqp.Publishing {
		return amqp.Publishing{Headers: amqp.Table{"price": amqp.Decimal{Value: 1}}}
	})
	sample, err := vhost.Client().SampleAMQP10Fields(t.Context(), "q", 2)
	if err == nil || strings.Contains(err.Error(), "\n") || sample.AffectedCount != 0 {
		t.Errorf("sample %+v with error %v, expected no affected message and a one-line error", sample, err)
	}
	vhost.WaitForReadyCount("q", 2)
}
