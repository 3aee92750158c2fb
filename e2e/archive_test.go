package e2e

import (
	"bytes"
	"maps"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func buildMessageWithAllFieldTypes() amqp.Publishing {
	at := time.Unix(1700000000, 0)
	return amqp.Publishing{
		Headers: amqp.Table{"i8": int8(-8), "u8": uint8(200), "i16": int16(-16), "u16": uint16(60000), "i32": int32(-32), "u32": uint32(4e9),
			"i64": int64(math.MaxInt64),
			"f32": float32(0.1), "f64": 0.1, "decimal": amqp.Decimal{Scale: 2, Value: -1234}, "bytes": []byte{0, 255}, "latin": "caf\xe9", "void": nil, "time": at,
			"bool":  true,
			"array": []any{int16(1), "two", []any{nil}, amqp.Table{"k": 1.5}}, "table": amqp.Table{"inner": amqp.Table{"int8": int8(1)}}},
		ContentType: "application/octet-stream", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "r",
		MessageId: "m", Timestamp: at, Type: "t", UserId: localbroker.User, AppId: "a", Body: []byte{0, 1, 0xfe, 0xff, '\n'},
	}
}

func TestArchiveRestoreAndReplayPreserveFieldTypes(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 0)
		u.Publish("", "work", 1, func(int) amqp.Publishing { return buildMessageWithAllFieldTypes() })
		u.RejectN("work", 1)
		u.WaitForReadyCount("dlq", 1)
		u.runAction(0, "archive", "dlq", "--file", "a.jsonl", "--remove")
		u.runAction(0, "restore", "a.jsonl", "--to", "dlq", allowNoConsumers)
		u.runCLI(0, "peek", "dlq", "-o", "json")
		u.runAction(0, "replay", "dlq", allowNoConsumers)
		actual, _ := message.FromDelivery("work", &u.DrainQueue("work")[0])
		maps.DeleteFunc(actual.Headers, func(name string, v any) bool {
			_, isText := v.(string)
			return strings.HasPrefix(name, "x-spillway-") && isText
		})
		assertEqual(u.T, "the message", actual.Publishing, buildMessageWithAllFieldTypes())
	})
}

func TestArchiveFiles(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "quorum")
	u.DeclareQueue("to", "classic")
	u.PublishNumbered("q", 100)
	u.runAction(0, "archive", "q", "--file", "copy.jsonl")
	u.runCLI(1, "archive", "q", "--file", "copy.jsonl", "--remove", "--yes").assertOutputContains("copy.jsonl")
	u.runCLI(2, "purge", "q").assertOutputContains("archive", "--file", "--remove")
	info, err := os.Stat(u.resolvePath("copy.jsonl"))
	brokertest.RequireNoError(t, err)
	assertEqual(t, "the mode", info.Mode().Perm(), 0o600)

	removed := u.runAction(0, "archive", "q", "--file", "t1.jsonl", "--remove", "--where", `headers.tenant == "t1"`)
	u.WaitForReadyCount("q", 67)
	u.runAction(0, "undo", removed.ID, allowNoConsumers)
	u.runRefused("source", "undo", removed.ID, "--yes", allowNoConsumers)
	assertEqual(t, "duplicates", u.drainAndCountDuplicates(100, "q"), 0)

	lines := strings.SplitAfter(u.readFile("copy.jsonl"), "\n")
	u.writeFile("damaged.jsonl", strings.Join(lines[:79], "")+lines[79][:40]+"\n"+strings.Join(lines[80:], ""))
	u.runCLI(1, "restore", "damaged.jsonl", "--to", "to", "--limit", "5", "--yes", allowNoConsumers).assertOutputMatches(`\b80\b`)
	u.runRefused("no-consumers", "restore", "copy.jsonl", "--to", "to", "--yes")
	u.writeFile("windows.jsonl", "\ufeff"+strings.ReplaceAll(u.readFile("copy.jsonl"), "\n", "\r\n\r\n"))
	restored := u.runAction(0, "restore", "windows.jsonl", "--to", "to", allowNoConsumers)
	u.runAction(0, "undo", restored.ID, "--where", "body.n >= 50")
	u.drainAndAssertIDs("to", brokertest.ListIDs(50, nil))
}

func TestArchiveWriteFailureLosesNoMessage(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.Publish("", "q", 3000, func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		m.Body = bytes.Repeat([]byte("x"), 2000)
		return m
	})
	// With SIGXFSZ ignored, a file size limit makes a write fail as it does on a full disk.
	u.runShell(5, "trap '' XFSZ; ulimit -f 3000; exec spillway archive q --file a.jsonl --remove --yes --rate 3000").assertOutputContains("a.jsonl",
		syscall.EFBIG.Error())
	u.runAction(0, "restore", "a.jsonl", "--to", "q", allowNoConsumers)
	assertEqual(t, "duplicates", u.drainAndCountDuplicates(3000, "q"), 0)

	u.PublishNumbered("q", 3)
	u.withEnv("SPILLWAY_STATE_DIR="+u.writeFile("file", "")).runCLI(1, "archive", "q", "--file", "b.jsonl", "--remove",
		"--yes").assertOutputContains(u.resolvePath("file"))
	u.drainAndAssertIDs("q", brokertest.ListIDs(3, nil))
}

func TestHeavyMemoryIsBoundedByBytes(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector's overhead exceeds the memory threshold")
	}
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.DeclareQueue("to", "classic")
	// The first 200 messages are small, so that the move requests a large batch of the 1 MiB messages that follow.
	large := bytes.Repeat([]byte{7}, 1<<20)
	u.Publish("", "q", 600, func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		if i >= 200 {
			m.Body = large
		}
		return m
	})
	p := u.startCLI("forward", "q", "--to", "to", "--yes")
	peak := p.watchMemory()
	p.assertExitCode(0)
	if peak() > 200 {
		t.Errorf("moving 400 MiB took %.0f MiB of memory", peak())
	}
	next := 0
	u.ConsumeN("to", 600, func(d amqp.Delivery) error {
		if brokertest.ParseIDs([]amqp.Delivery{d})[0] != next || next >= 200 && !bytes.Equal(d.Body, large) {
			t.Fatalf("message %d is wrong", next)
		}
		next++
		return d.Ack(false)
	})
}
