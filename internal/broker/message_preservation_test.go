package broker_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func openConfirmChannel(t *testing.T, vhost *brokertest.Vhost) (*amqpconn.Conn, *amqp.Channel) {
	t.Helper()
	conn, err := vhost.Client().Dial(t.Context(), "test")
	brokertest.RequireNoError(t, err)
	t.Cleanup(conn.Close)
	channel, err := conn.Channel()
	brokertest.RequireNoError(t, err)
	brokertest.RequireNoError(t, channel.Confirm(false))
	return conn, channel
}

func publishMessage(t *testing.T, channel *amqp.Channel, queue string, m message.Message) (confirmed bool) {
	t.Helper()
	confirmation, err := channel.PublishWithDeferredConfirm("", queue, true, false, m.ToPublishing())
	brokertest.RequireNoError(t, err)
	return confirmation.Wait()
}

// readAndRequeue consumes count messages on a new connection, and requeues them by closing its channel.
func readAndRequeue(t *testing.T, vhost *brokertest.Vhost, queue string, count int) (messages []message.Message, returnCounts []int64) {
	t.Helper()
	vhost.WaitForReadyCount(queue, count)
	_, channel := openConfirmChannel(t, vhost)
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	brokertest.RequireNoError(t, err)
	for range count {
		delivery, ok := <-deliveries
		if !ok {
			t.Fatalf("the channel closed after %d of %d deliveries", len(messages), count)
		}
		m, returnCount := message.FromDelivery(queue, &delivery)
		messages = append(messages, m)
		returnCounts = append(returnCounts, returnCount)
	}
	brokertest.RequireNoError(t, channel.Close())
	return messages, returnCounts
}

// fetchProperties returns the properties of the first 10 messages as the management API decodes them.
func fetchProperties(t *testing.T, vhost *brokertest.Vhost, queue string) (properties []any) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, vhost.API()+"/api/queues/"+vhost.Vhost+"/"+queue+"/get",
		strings.NewReader(`{"count":10,"ackmode":"ack_requeue_false","encoding":"auto"}`))
	brokertest.RequireNoError(t, err)
	request.SetBasicAuth(localbroker.User, vhost.Password)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	brokertest.RequireNoError(t, err)
	defer response.Body.Close()
	var messages []struct{ Properties any }
	brokertest.RequireNoError(t, json.NewDecoder(response.Body).Decode(&messages))
	for _, m := range messages {
		properties = append(properties, m.Properties)
	}
	return properties
}

func TestPriorityPresenceIsPreservedByMoveAndArchive(t *testing.T) {
	// The order is by descending priority, also on a quorum queue that gives priority 4 to a message without one.
	const propertiesJSON = `[{"priority":5},{"message_id":"2"},{"priority":0},` +
		`{"priority":0,"delivery_mode":2,"content_type":"a/b","message_id":"1","headers":{"a":"b"}}]`
	var expected []any
	brokertest.RequireNoError(t, json.Unmarshal([]byte(propertiesJSON), &expected))
	for _, queueType := range brokertest.QueueTypes {
		vhost := brokertest.NewVhost(t)
		vhost.DeclareQueue("source", queueType)
		vhost.DeclareQueue("moved", "classic")
		vhost.DeclareQueue("restored", "classic")
		for _, properties := range expected {
			body, err := json.Marshal(map[string]any{"properties": properties, "routing_key": "source", "payload": "x", "payload_encoding": "string"})
			brokertest.RequireNoError(t, err)
			brokertest.RequireNoError(t, vhost.CallAPI(t.Context(), http.MethodPost, "exchanges/"+vhost.Vhost+"/amq.default/publish", body))
		}
		messages, _ := readAndRequeue(t, vhost, "source", len(expected))
		_, channel := openConfirmChannel(t, vhost)
		for _, m := range messages {
			line, err := m.MarshalJSON()
			brokertest.RequireNoError(t, err)
			restored, err := message.ParseArchived(line)
			brokertest.RequireNoError(t, err)
			publishMessage(t, channel, "moved", m.Copy())
			publishMessage(t, channel, "restored", restored)
		}
		for _, queue := range []string{"moved", "restored"} {
			if diff := cmp.Diff(expected, fetchProperties(t, vhost, queue)); diff != "" {
				t.Errorf("properties in %s, from a %s queue:\n%s", queue, queueType, diff)
			}
		}
	}
}

func TestHeaderAboveFrameMaxIsReadable(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	vhost.CreateDeadLetters("quorum", 0)
	padding := strings.Repeat("x", 130_972)
	vhost.Publish("", "work", 7, func(index int) amqp.Publishing {
		publishing := brokertest.NewNumberedMessage(index)
		if index == 3 {
			publishing.Headers["padding"] = padding
		}
		return publishing
	})
	vhost.RejectN("work", 7)
	messages, _ := readAndRequeue(t, vhost, "dlq", 7)
	conn, _ := openConfirmChannel(t, vhost)
	large := messages[3]
	if large.HeaderFrameSize() <= conn.MaxHeaderFrameSize() || large.Unreadable != "" || large.Headers["padding"] != padding || large.Headers["x-death"] == nil {
		t.Errorf("message 3 has a header frame of %d bytes, %d headers and Unreadable %q", large.HeaderFrameSize(), len(large.Headers), large.Unreadable)
	}
}

func TestUndecodableHeadersAreReportedAndRequeuedInOrder(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	vhost.DeclareQueue("q", "quorum")
	var nested any
	for range 40 {
		nested = amqp.Table{"level": nested}
	}
	values := []any{"text", nested, make([]any, 8192), make([]any, 8193), "text"}
	reasons := []string{"", `header "value" cannot be decoded: a value is nested more than 32 levels deep`, "",
		`header "value" cannot be decoded: a table or array exceeds the limit of 8192 elements`, ""}
	vhost.Publish("", "q", len(values), func(index int) amqp.Publishing {
		publishing := brokertest.NewNumberedMessage(index)
		publishing.Headers["value"] = values[index]
		return publishing
	})
	for scanIndex := range int64(3) {
		messages, returnCounts := readAndRequeue(t, vhost, "q", len(values))
		for index, m := range messages {
			expected := brokertest.NewNumberedMessage(index)
			if m.Unreadable != reasons[index] || m.MessageId != expected.MessageId || !bytes.Equal(m.Body, expected.Body) || returnCounts[index] != scanIndex {
				t.Errorf("scan %d, index %d: id %s, body %s, %d returns, Unreadable %q", scanIndex, index, m.MessageId, m.Body, returnCounts[index], m.Unreadable)
			}
			if _, err := m.MarshalJSON(); (err != nil) != (m.Unreadable != "") {
				t.Errorf("index %d: MarshalJSON returned %v with Unreadable %q", index, err, m.Unreadable)
			}
		}
	}
}

func TestBrokerAcceptsExactlyMaxHeaderFrameSize(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	vhost.DeclareQueue("q", "classic")
	conn, channel := openConfirmChannel(t, vhost)
	everyFieldType := []any{true, int8(1), uint8(1), int16(1), uint16(1), 1, int32(1), uint32(1), int64(1), float32(1), 1.0,
		amqp.Decimal{Value: 1}, time.Now(), "a", []byte("a"), amqp.Table{"a": nil}}
	// The body spans several frames, which the client must split at the broker's frame_max.
	m := message.Message{HasPriority: true, Publishing: amqp.Publishing{ContentType: "a/b", DeliveryMode: 2, Timestamp: time.Now(),
		ContentEncoding: "gzip", CorrelationId: "c", ReplyTo: "r", Expiration: "600000", MessageId: "1", Type: "t", UserId: localbroker.User, AppId: "a",
		Headers: amqp.Table{"padding": "", "list": everyFieldType}, Body: make([]byte, 1<<20)}}
	padding := strings.Repeat("x", conn.MaxHeaderFrameSize()-m.HeaderFrameSize())
	m.Headers["padding"] = padding
	if !publishMessage(t, channel, "q", m) {
		t.Fatalf("the broker rejected a header frame of %d bytes", m.HeaderFrameSize())
	}
	m.Headers["padding"] = padding + "x"
	m.Body = nil
	if publishMessage(t, channel, "q", m) {
		t.Fatalf("the broker accepted a header frame of %d bytes", m.HeaderFrameSize())
	}
}
