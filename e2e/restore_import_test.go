package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const rekeyedMessageCount = 4

func formatOriginalKey(index int) string { return fmt.Sprint("order.", index) }

// createRekeyedDeadLetters fills dlq with dead letters of work, whose routing key the broker has replaced with "dead".
// The message at index 1 has a binary body, and that at index 2 has no properties of its own.
func (u *testClient) createRekeyedDeadLetters(queueType string) (published []amqp.Publishing) {
	u.DeclareQueue("dlq", queueType)
	u.BindQueue("dlq", "dlx", "direct", "dead")
	u.DeclareQueue("work", queueType, amqp.Table{"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "dead"})
	u.BindQueue("work", "events", "topic", "order.*")
	for index := range rekeyedMessageCount {
		published = append(published, amqp.Publishing{MessageId: strconv.Itoa(index), Timestamp: time.Unix(1700000000, 0), Body: []byte(`{"name":"café"}`),
			Headers: amqp.Table{"big": int64(9007199254740993), "nested": amqp.Table{"list": []any{"a", true}}}})
	}
	published[1].Body = []byte{0, 255, 10}
	published[2] = amqp.Publishing{Body: []byte("plain")}
	for index, publishing := range published {
		u.Publish("events", formatOriginalKey(index), 1, func(int) amqp.Publishing { return publishing })
	}
	u.RejectN("work", rekeyedMessageCount)
	u.WaitForReadyCount("dlq", rekeyedMessageCount)
	return published
}

// assertRestoredOriginals drains work, and compares it with the result of createRekeyedDeadLetters.
func (u *testClient) assertRestoredOriginals(published []amqp.Publishing) {
	u.T.Helper()
	deliveries := u.DrainQueue("work")
	assertEqual(u.T, "restored message count", len(deliveries), len(published))
	for index, actual := range deliveries {
		expected := published[index]
		assertEqual(u.T, fmt.Sprint("message at index ", index),
			[]any{actual.Exchange, actual.RoutingKey, actual.Body, actual.MessageId, actual.Timestamp, actual.Headers["big"], actual.Headers["nested"]},
			[]any{"events", formatOriginalKey(index), expected.Body, expected.MessageId, expected.Timestamp, expected.Headers["big"], expected.Headers["nested"]})
	}
}

// fetchManagementExport returns the response of "Get messages" for queue. extraMembers is appended to the members of the request.
func (u *testClient) fetchManagementExport(queue, extraMembers string) string {
	u.T.Helper()
	body := strings.NewReader(`{"count":100,"ackmode":"ack_requeue_true","encoding":"auto"` + extraMembers + "}")
	request, err := http.NewRequestWithContext(u.T.Context(), http.MethodPost, u.API()+"/api/queues/"+url.PathEscape(u.Vhost.Vhost)+"/"+queue+"/get", body)
	brokertest.RequireNoError(u.T, err)
	brokerURL, err := url.Parse(u.URL())
	brokertest.RequireNoError(u.T, err)
	request.SetBasicAuth(brokerURL.User.Username(), u.Password)
	response, err := http.DefaultClient.Do(request)
	brokertest.RequireNoError(u.T, err)
	defer response.Body.Close()
	export, err := io.ReadAll(response.Body)
	brokertest.RequireNoError(u.T, err)
	assertEqual(u.T, "HTTP status", response.StatusCode, http.StatusOK)
	return string(export)
}

func TestRestoreEditedArchiveUsesOriginalRoutingKey(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		published := u.createRekeyedDeadLetters(queueType)
		archived := u.runAction(0, "archive", "dlq", "--file", "dlq.jsonl", "--remove")
		var edited bytes.Buffer
		for line := range strings.Lines(strings.Replace(u.readFile("dlq.jsonl"), "café", "tea", 1)) {
			brokertest.RequireNoError(u.T, json.Indent(&edited, []byte(line), "", "  "))
		}
		published[0].Body = []byte(`{"name":"tea"}`)
		u.runAction(0, "restore", u.writeFile("edited.json", edited.String()), "--to", "work", allowNoConsumers)
		u.assertRestoredOriginals(published)

		assertEqual(u.T, "moved by undo", u.runAction(0, "undo", archived.ID, allowNoConsumers).Moved, rekeyedMessageCount)
		for _, delivery := range u.DrainQueue("dlq") {
			assertEqual(u.T, "route in the archived queue", []string{delivery.Exchange, delivery.RoutingKey}, []string{"dlx", "dead"})
		}
	})
}

func TestRestoreImportsManagementExport(t *testing.T) {
	u := newTestClient(t)
	published := u.createRekeyedDeadLetters("classic")
	u.writeFile("get.json", u.fetchManagementExport("dlq", ""))
	u.writeFile("truncated.json", u.readFile("get.json")+u.fetchManagementExport("dlq", `,"truncate":4`))
	u.runCLI(1, "restore", "truncated.json", "--to", "work", "--yes", allowNoConsumers).assertOutputContains("payload_bytes", "truncate")
	u.runShell(1, "spillway restore <(cat get.json) --to work --yes "+allowNoConsumers)
	assertEqual(t, "moved with --limit", u.runAction(0, "restore", "get.json", "--to", "work", "--limit", "1", allowNoConsumers).Moved, 1)
	u.runAction(0, "restore", "get.json", "--to", "work", allowNoConsumers)
	u.assertRestoredOriginals(published)

	u.DeclareQueue("plain", "classic")
	sent := []amqp.Publishing{{}, {Headers: amqp.Table{"binary": bytes.Repeat([]byte{255}, 100)}}}
	u.Publish("", "plain", len(sent), func(index int) amqp.Publishing { return sent[index] })
	u.runAction(0, "restore", u.writeFile("plain.json", u.fetchManagementExport("plain", "")), "--to", "work", allowNoConsumers)
	restored := u.DrainQueue("work")
	assertEqual(t, "routing key and binary header", []any{restored[0].RoutingKey, restored[1].Headers["binary"]}, []any{"plain", sent[1].Headers["binary"]})
}

func TestRestoreImportsRabtapExport(t *testing.T) {
	u := newTestClient(t)
	published := u.createRekeyedDeadLetters("quorum")
	var export bytes.Buffer
	encoder := json.NewEncoder(&export)
	encoder.SetIndent("", "  ")
	// Like rabtap, this passes the fields of a delivery to encoding/json.
	for _, delivery := range u.DrainQueue("dlq") {
		brokertest.RequireNoError(t, encoder.Encode(map[string]any{
			"Headers": delivery.Headers, "MessageID": delivery.MessageId, "Timestamp": delivery.Timestamp, "DeliveryTag": delivery.DeliveryTag,
			"Exchange": delivery.Exchange, "RoutingKey": delivery.RoutingKey, "XRabtapReceivedTimestamp": time.Now(), "Body": delivery.Body,
		}))
	}
	u.runAction(0, "restore", u.writeFile("rabtap.json", export.String()), "--to", "work", allowNoConsumers)
	u.assertRestoredOriginals(published)
}
