package archive

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/text/encoding/unicode"

	"github.com/spillway-mq/spillway/internal/message"
)

const (
	archiveJSON    = `{"v":1,"routing_key":"k","body":"a"}`
	managementJSON = `{"payload_bytes":1,"routing_key":"k","properties":[],"payload":"a","payload_encoding":"string"}`
	rabtapJSON     = "{\n  \"Timestamp\": \"0001-01-01T00:00:00Z\",\n  \"RoutingKey\": \"k\",\n  \"Body\": \"YQ==\"\n}"
)

func writeInputFile(t testing.TB, directory, name, content string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func collectMessages(path string) (messages []message.Message, _ error) {
	for msg, err := range ReadMessages(path) {
		if err != nil {
			return messages, err
		}
		messages = append(messages, msg)
	}
	return messages, nil
}

func TestReadMessagesAcceptsEveryLayout(t *testing.T) {
	single := message.Message{RoutingKey: "k", Publishing: amqp.Publishing{Body: []byte("a")}}
	for _, record := range []string{archiveJSON, managementJSON, rabtapJSON, "{\n \"body\": \"a\",\n \"routing_key\": \"k\",\n \"v\": 1\n}"} {
		utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(record + record)
		if err != nil {
			t.Fatal(err)
		}
		for _, content := range []string{record + record, record + "\n\n" + record + "\n", "[" + record + ", " + record + "]",
			"[" + record + "]\n[]\n[" + record + "]", "\ufeff" + strings.ReplaceAll(record+"\n"+record+"\n", "\n", "\r\n"), utf16Text} {
			actual, err := collectMessages(writeInputFile(t, t.TempDir(), "input.json", content))
			if diff := cmp.Diff([]message.Message{single, single}, actual, cmpopts.EquateEmpty()); err != nil || diff != "" {
				t.Errorf("%q: %v\n%s", content, err, diff)
			}
		}
	}
}

func TestReadMessagesConvertsPlainHeaders(t *testing.T) {
	const headers = `"big":9007199254740993,"ratio":0.5,"x-delivery-count":3,"nested":{"list":[1,null,true]}`
	expected := message.Message{Exchange: "e", RoutingKey: "k", HasPriority: true, Publishing: amqp.Publishing{
		MessageId: "7", Priority: 4, DeliveryMode: 2, Timestamp: time.Unix(1700000000, 0), Body: []byte{0, 255},
		Headers: amqp.Table{"big": int64(9007199254740993), "ratio": 0.5, "nested": amqp.Table{"list": []any{int64(1), nil, true}},
			"x-death": []any{amqp.Table{"count": int64(1), "time": time.Unix(1700000000, 0)}}}}}
	for _, content := range []string{
		`{"exchange":"e","routing_key":"k","payload":"AP8=","payload_encoding":"base64","payload_bytes":2,"properties":{"message_id":"7","priority":4,` +
			`"delivery_mode":2,"timestamp":1700000000,"cluster_id":"","headers":{` + headers + `,"x-death":[{"count":1,"time":1700000000}]}}}`,
		`{"Headers":{` + headers + `,"x-death":[{"count":1,"time":"2023-11-14T23:13:20+01:00"}]},"MessageID":"7","Priority":4,"DeliveryMode":2,` +
			`"Timestamp":"2023-11-14T22:13:20Z","DeliveryTag":1,"Exchange":"e","RoutingKey":"k","Body":"AP8="}`,
	} {
		actual, err := collectMessages(writeInputFile(t, t.TempDir(), "input.json", content))
		if diff := cmp.Diff([]message.Message{expected}, actual); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", content, err, diff)
		}
	}
}

func TestReadMessagesReportsLineOfInvalidMessage(t *testing.T) {
	for _, invalid := range []string{`7`, `{}`, `[[]]`, `]`, `not JSON`, `{"v":1,"body":"a`, `[`, "{\"v\":1,\"body\":\"\xe9\"}", `{"v":1,"v":1,"body":""}`,
		`{"payload_bytes":1}`, `{"payload":"a"}`, `{"payload":"!","payload_encoding":"base64"}`, `{"payload":"","payload_encoding":"string","properties":[1]}`,
		`{"payload":"","payload_encoding":"string","properties":{"headers":{"` + strings.Repeat("n", 256) + `":1}}}`,
		`{"RoutingKey":"k"}`, `{"RoutingKey":"k","Body":"not base64"}`, `{"RoutingKey":"` + strings.Repeat("k", 256) + `","Body":""}`} {
		messages, err := collectMessages(writeInputFile(t, t.TempDir(), "input.json", rabtapJSON+"\r\n\r\n"+invalid))
		if len(messages) != 1 || err == nil || !strings.Contains(err.Error(), "2 (line 7)") {
			t.Errorf("%s: read %d messages with error %v; expected 1, and an error at line 7", invalid, len(messages), err)
		}
	}
}

func TestReadMessagesRefusesIncompleteBodies(t *testing.T) {
	directory := t.TempDir()
	_, err := collectMessages(writeInputFile(t, directory, "get.json", strings.Replace(managementJSON, ":1,", ":60000,", 1)))
	if expected := (message.TruncatedPayloadError{ActualBytes: 1, ExpectedBytes: 60000}); !errors.Is(err, expected) {
		t.Errorf("error is %v, expected %v", err, expected)
	}
	metadataPath := writeInputFile(t, directory, "rabtap-1.json", `{"RoutingKey":"k","Body":""}`)
	if _, err := collectMessages(metadataPath); err != nil {
		t.Errorf("an empty body was refused: %v", err)
	}
	bodyPath := writeInputFile(t, directory, "rabtap-1.dat", "a")
	if _, err := collectMessages(metadataPath); err == nil || !strings.Contains(err.Error(), bodyPath) {
		t.Errorf("error is %v, expected it to name %s", err, bodyPath)
	}
}

func TestRecordLimitAppliesToEachMessage(t *testing.T) {
	const validCount, maxBytes = 1000, 1024
	content := "[" + strings.Repeat(archiveJSON+",", validCount) + `{"v":1,"body":"` + strings.Repeat("a", 4*maxBytes) + `"}]`
	file, err := os.Open(writeInputFile(t, t.TempDir(), "input.json", content))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	records := newRecordReader(file, maxBytes)
	for index := range validCount + 1 {
		if _, err := records.readMessage(); (err == nil) != (index < validCount) || errors.Is(err, io.EOF) {
			t.Fatalf("message at index %d: error is %v", index, err)
		}
	}
}

func BenchmarkReadMessages(b *testing.B) {
	body := strings.Repeat("a", 1024)
	for name, record := range map[string]string{
		"archive":    strings.Replace(archiveJSON, `"a"`, `"`+body+`"`, 1),
		"management": strings.Replace(managementJSON, `"a"`, `"`+body+`"`, 1),
		"rabtap":     strings.Replace(rabtapJSON, "YQ==", body, 1),
	} {
		b.Run(name, func(b *testing.B) {
			content := strings.Repeat(record+"\n", 10_000)
			path := writeInputFile(b, b.TempDir(), "input.json", content)
			b.SetBytes(int64(len(content)))
			for b.Loop() {
				if _, err := collectMessages(path); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
