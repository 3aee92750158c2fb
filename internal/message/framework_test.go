package message

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/phpserialize"
)

// replayMessage returns the failure of m, and what a replay publishes without ReplaysHeader. It fails the test if m is modified.
func replayMessage(t *testing.T, m Message) (Failure, Message) {
	t.Helper()
	fingerprint := m.ComputeFingerprint()
	failure, err := m.ParseFailure()
	if err != nil && !errors.Is(err, ErrNoOrigin) {
		t.Fatal(err)
	}
	original := m.UnwrapEnvelope()
	replayed := original.Copy()
	if err := replayed.PrepareForReplay(failure); err != nil {
		t.Fatal(err)
	}
	if m.ComputeFingerprint() != fingerprint || original.ComputeFingerprint() != fingerprint {
		t.Error("the fingerprint of the fetched message has changed")
	}
	delete(replayed.Headers, ReplaysHeader)
	return failure, replayed
}

func assertNoDiff[T any](t *testing.T, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("-expected +actual:\n%s", diff)
	}
}

func buildMessage(headers amqp.Table, body string) Message {
	return Message{Publishing: amqp.Publishing{Headers: headers, Body: []byte(body)}}
}

func TestReplayKeepsMessagesThatOnlyShareNames(t *testing.T) {
	headers := amqp.Table{"task": "a", "id": "1", "retries": int32(2), "retry-count": int32(3), "type": "b",
		"rascal": amqp.Table{"name": "c"}, "retry_info": `{"error":"d"}`}
	for _, body := range []string{
		`{"queue_name":"a","options":{"retries":3,"traceback":"b"}}`, `{"task":"a","id":"1","retries":3}`, `{"error":"a","num_attempts":2}`,
		`{"RoutingKey":"a","Queue":"b","Exchange":"c","Message":"d"}`, `{"queue_name`, ``,
	} {
		m := buildMessage(headers, body)
		m.Queue, m.CorrelationId = "orders.XQ", "2"
		failure, replayed := replayMessage(t, m)
		assertNoDiff(t, failure, Failure{})
		assertNoDiff(t, replayed.Publishing, m.Publishing)
	}
}

func TestParseFailureReadsTask(t *testing.T) {
	for expected, headers := range map[string]amqp.Table{
		"shop.Order ":        {"__TypeId__": "shop.Order"},
		"Shop.Order ":        {"MT-Reason": "fault", "MT-Fault-MessageType": "Shop.Order"},
		"List`1[[A, B]] 1":   {"NServiceBus.MessageId": "1", "NServiceBus.EnclosedMessageTypes": "List`1[[A, B]], C, Version=1;D, E"},
		"Shop.Order, Shop 2": {"rbs2-msg-id": "2", "rbs2-msg-type": []byte("Shop.Order, Shop")},
	} {
		failure, _ := replayMessage(t, buildMessage(headers, ""))
		assertNoDiff(t, failure.Task+" "+failure.TaskID, expected)
	}
}

func TestReplayChangesOnlyTheRetryCountInBody(t *testing.T) {
	for _, template := range []string{
		`{"queue_name": "q", "actor_name":"charge","args":[9007199254740993,NaN,"\u00e9",{"retries":7}],"options":{ "retries": %d },"message_id":"id1"}`,
		`{"task": "charge", "id": "id1", "args": [], "kwargs": {"retries": 7}, "retries": %d}`,
	} {
		m := buildMessage(nil, fmt.Sprintf(template, 12))
		m.CorrelationId = "id1"
		failure, replayed := replayMessage(t, m)
		assertNoDiff(t, []string{failure.Task, failure.TaskID, string(replayed.Body)}, []string{"charge", "id1", fmt.Sprintf(template, 0)})
	}
}

func TestReplayResetsRetryCountInCompressedBody(t *testing.T) {
	const template = `{"queue_name":"q","actor_name":"charge","options":{"retries":%d},"message_id":"1"}`
	m := buildMessage(nil, "placeholder")
	m.Queue, m.ContentEncoding = "q.XQ", "gzip"
	if err := m.ReplaceBody(fmt.Appendf(nil, template, 3)); err != nil {
		t.Fatal(err)
	}
	_, replayed := replayMessage(t, m)
	assertNoDiff(t, readBody(&replayed), fmt.Sprintf(template, 0))
}

func TestParseFailureFindsOriginOfForwardedRascalMessage(t *testing.T) {
	rascal := amqp.Table{"originalQueue": "first", "originalExchange": "shop", "originalRoutingKey": "paid", "error": amqp.Table{"message": "timeout"}}
	failure, _ := replayMessage(t, buildMessage(amqp.Table{"rascal": rascal}, ""))
	assertNoDiff(t, failure, Failure{Queue: "first", Exchange: "shop", Key: "paid", Reason: "rascal", Error: "timeout"})
	failure, _ = replayMessage(t, buildMessage(amqp.Table{"rascal": rascal, "x-death": []any{buildDeathEntry("second", "rejected")}}, ""))
	assertNoDiff(t, failure.Queue, "second")
}

func buildEasyNetQEnvelope(serializedBody, properties string) Message {
	m := buildMessage(nil, `{"RoutingKey":"paid","Exchange":"shop","Queue":"work","Exception":"E","Message":`+strconv.Quote(serializedBody)+
		`,"DateTime":"2027-01-01T10:00:00.1234567Z","BasicProperties":`+properties+`}`)
	m.Type = "EasyNetQ.SystemMessages.Error, EasyNetQ"
	return m
}

func TestUnwrapEasyNetQRestoresHeadersOfEachVersion(t *testing.T) {
	expected := amqp.Table{"tenant": "t1", "id": int64(9007199254740993), "list": []any{int32(1)}, "table": amqp.Table{"flag": true}}
	for _, headers := range []string{
		`{"tenant":"t1","id":9007199254740993,"list":[1],"table":{"flag":true}}`,
		`{"$type":"D","tenant":{"$type":"System.Byte[]","$value":"dDE="},"id":9007199254740993,"list":{"$type":"L","$values":[1]},"table":{"$type":"D","flag":true}}`,
		`{"tenant":{"Type":14,"Value":"dDE="},"id":{"Type":8,"Value":9007199254740993},"list":{"Type":15,"Value":[{"Type":6,"Value":1}]},` +
			`"table":{"Type":16,"Value":{"flag":{"Type":2,"Value":true}}}}`,
	} {
		_, replayed := replayMessage(t, buildEasyNetQEnvelope("{}", `{"Expiration":"1.00:00:01.5000000","Timestamp":5,"Headers":`+headers+`}`))
		assertNoDiff(t, replayed.Publishing, amqp.Publishing{Headers: expected, Expiration: "86401500", Timestamp: time.Unix(5, 0), Body: []byte("{}")})
	}
}

func TestUnwrapEasyNetQDecodesBase64OnlyWithEvidence(t *testing.T) {
	for _, test := range []struct{ serialized, contentType, expected string }{
		{"e30=", "", "{}"}, {"1234", "", "1234"}, {"ping", "text/plain", "ping"}, {"/wA=", "application/x-protobuf", "\xff\x00"},
	} {
		_, replayed := replayMessage(t, buildEasyNetQEnvelope(test.serialized, `{"ContentType":"`+test.contentType+`"}`))
		assertNoDiff(t, string(replayed.Body), test.expected)
	}
}

func TestParseFailureRejectsInvalidEnvelope(t *testing.T) {
	for _, properties := range []string{
		`{`, `{"Expiration":"soon"}`, `{"ContentType":"image/png"}`, `{"Headers":{"a":{"Type":99,"Value":1}}}`, `{"AppId":"` + strings.Repeat("a", 256) + `"}`,
		`{"Headers":{"a":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}}`,
	} {
		m := buildEasyNetQEnvelope("\ufffdPNG", properties)
		if _, err := m.ParseFailure(); !errors.Is(err, ErrInvalidEnvelope) {
			t.Errorf("%.50s: got %v", properties, err)
		}
	}
}

func TestReplayKeepsEnvelopeThatItsConsumerRejected(t *testing.T) {
	m := buildEasyNetQEnvelope("{}", "{}")
	m.Headers = amqp.Table{"x-death": []any{buildDeathEntry("error-handler", "rejected")}}
	failure, replayed := replayMessage(t, m)
	assertNoDiff(t, []string{failure.Queue, string(replayed.Body)}, []string{"error-handler", string(m.Body)})
}

func TestUnwrapSneakersRestoresProperties(t *testing.T) {
	const report = `{"error":"closed","num_attempts":6,"failed_at":"2027-01-01T10:00:00Z","error_class":"IOError",%s}`
	const properties = `{"content_type":"application/json","message_id":"1","timestamp":"2027-01-01 12:00:00 +0200",` +
		`"headers":{"tenant":"t1","x-death":[{"queue":"work","reason":"rejected","count":5,"exchange":"shop","routing-keys":["paid"]}]}}`
	headerReport := fmt.Sprintf(report, `"properties":`+properties)
	failedAt := time.Date(2027, 1, 1, 10, 0, 0, 0, time.UTC)
	for _, m := range []Message{
		buildMessage(amqp.Table{"retry_info": headerReport}, "{}"),
		buildMessage(amqp.Table{"retry_info": "[" + headerReport + `,["error","earlier"]]`}, "{}"),
		buildMessage(nil, fmt.Sprintf(report, `"payload":"e30=\n","properties":"`+base64.StdEncoding.EncodeToString([]byte(properties))+`"`)),
	} {
		failure, replayed := replayMessage(t, m)
		assertNoDiff(t, failure, Failure{Queue: "work", Exchange: "shop", Key: "paid", Reason: "sneakers", Error: "IOError: closed", At: failedAt})
		assertNoDiff(t, replayed.Publishing, amqp.Publishing{Headers: amqp.Table{"tenant": "t1"}, ContentType: "application/json", MessageId: "1",
			Timestamp: failedAt, Body: []byte("{}")})
	}
}

func formatPHPString(content string) string { return fmt.Sprintf(`s:%d:"%s";`, len(content), content) }

func formatPHPStamp(class, property, value string) string {
	return formatPHPString(symfonyStampNamespace+class) + `a:1:{i:0;O:1:"S":1:{` + formatPHPString("\x00S\x00"+property) + formatPHPString(value) + "}}"
}

func formatPHPEnvelope(payload string, stamps ...string) string {
	return phpserialize.AddSlashes(fmt.Sprintf(`O:36:"Symfony\Component\Messenger\Envelope":2:{s:6:"stamps";a:%d:{%s}s:7:"message";O:6:"Charge":1:{i:0;%s}}`,
		len(stamps), strings.Join(stamps, ""), formatPHPString(payload)))
}

func TestReplayRemovesSymfonyStampsFromBody(t *testing.T) {
	errorStamp := formatPHPStamp("ErrorDetailsStamp", "exceptionMessage", "it's closed")
	stamps := []string{formatPHPStamp("RedeliveryStamp", "retryCount", "3"), errorStamp,
		formatPHPStamp("SentToFailureTransportStamp", "originalReceiverName", "async")}
	encodeBase64 := func(body string) string { return base64.StdEncoding.EncodeToString([]byte(body)) }
	for body, expected := range map[string]string{
		formatPHPEnvelope("a", stamps...):                  formatPHPEnvelope("a", errorStamp),
		encodeBase64(formatPHPEnvelope("\xff", stamps...)): encodeBase64(formatPHPEnvelope("\xff", errorStamp)),
	} {
		failure, replayed := replayMessage(t, buildMessage(nil, body))
		assertNoDiff(t, failure, Failure{Reason: "symfony", Error: "it's closed", Task: "Charge", Hints: &OriginHints{Transport: "async"}})
		assertNoDiff(t, string(replayed.Body), expected)
		signed := buildMessage(amqp.Table{"Body-Sign": "1"}, body)
		if err := signed.PrepareForReplay(failure); !errors.Is(err, errSymfonySignature) {
			t.Errorf("a signed message gives %v", err)
		}
	}
}

func FuzzPrepareForReplay(f *testing.F) {
	f.Add(string(buildEasyNetQEnvelope("{}", `{"Expiration":"00:00:01","Headers":{"a":{"Type":11,"Value":1.5}}}`).Body))
	f.Add(formatPHPEnvelope("a", formatPHPStamp("RedeliveryStamp", "retryCount", "3")))
	f.Add(`{"error":"a","num_attempts":1,"failed_at":"","payload":"e30=","properties":"e30="}`)
	f.Add(`{"queue_name":"q","actor_name":"a","options":{"retries":3,"traceback":"HTTP 503"},"message_id":"1"}`)
	f.Fuzz(func(t *testing.T, body string) {
		m := buildMessage(nil, body)
		failure, parseErr := m.ParseFailure()
		replayed := m.UnwrapEnvelope().Copy()
		prepareErr := replayed.PrepareForReplay(failure)
		if err := replayed.Headers.Validate(); err != nil || string(m.Body) != body {
			t.Fatalf("invalid headers (%v) or a modified source body, after %v and %v", err, parseErr, prepareErr)
		}
	})
}

// BenchmarkPrepareReplay measures the framework handling of one replayed message. The time of a plain message must not depend on its size.
func BenchmarkPrepareReplay(b *testing.B) {
	for _, test := range []struct{ name, body string }{
		{"plain-1KiB", `{"text":"` + strings.Repeat("a", 1<<10) + `"}`},
		{"plain-1MiB", `{"text":"` + strings.Repeat("a", 1<<20) + `"}`},
		{"dramatiq-1KiB", `{"queue_name":"q","actor_name":"a","options":{"retries":3,"traceback":"` + strings.Repeat("a", 1<<10) + `"},"message_id":"1"}`},
	} {
		m := buildMessage(amqp.Table{"x-death": []any{buildDeathEntry("work", "rejected")}, "tenant": "t1"}, test.body)
		b.Run(test.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				original := m.UnwrapEnvelope()
				failure, parseErr := original.ParseFailure()
				outgoing := original.Copy()
				if err := errors.Join(parseErr, outgoing.PrepareForReplay(failure)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
