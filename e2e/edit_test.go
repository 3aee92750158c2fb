package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const fixTotalEdit = "body.total=float(body.total)"

func formatOrder(index int, total string) string {
	return fmt.Sprintf(`{"id": 18446744073709551617, "tenant":"t%d", "total": %s, "note":"\u00e9"}`, index%2, total)
}

// newOrderMessage returns a dead letter with the origin "work" and a total that is a string.
func newOrderMessage(index int) amqp.Publishing {
	m := brokertest.NewNumberedMessage(index)
	m.Body, m.Headers["rbs2-source-queue"] = []byte(formatOrder(index, `"12.50"`)), "work"
	return m
}

func compressMessage(t testing.TB, m amqp.Publishing) amqp.Publishing {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(m.Body)
	brokertest.RequireNoError(t, errors.Join(err, writer.Close()))
	m.Body, m.ContentEncoding = compressed.Bytes(), "gzip"
	return m
}

func countProblems(o action.Outcome) (count int64) {
	for _, problem := range o.Problems {
		count += problem.Count
	}
	return count
}

func TestReplayEditArchivesOriginalsAndLeavesFailures(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("dlq", queueType)
		u.DeclareQueue("work", queueType)
		u.DeclareQueue("sibling", queueType)
		u.Publish("", "dlq", 10, func(i int) amqp.Publishing {
			m := newOrderMessage(i)
			switch i {
			case 3:
				m.Body = []byte("not JSON")
			case 9:
				m.Body = []byte(formatOrder(i, `"many"`))
			}
			return m
		})
		o := u.runAction(5, "replay", "dlq", "--edit", fixTotalEdit, "--edit", `routing_key="sibling"`, allowNoConsumers)
		assertEqual(u.T, "moved, problems, diffs", []int64{o.Moved, countProblems(o), int64(len(o.Plan.Diffs))}, []int64{8, 2, 3})
		assertEqual(u.T, "first diff", o.Plan.Diffs[0].Fields[0], action.FieldDiff{Path: "body.total", Before: new(`"12.50"`), After: new("12.5")})
		edited := u.DrainQueue("work")[0]
		assertEqual(u.T, "body and key", []string{string(edited.Body), edited.RoutingKey}, []string{formatOrder(0, "12.5"), "sibling"})
		u.drainAndAssertIDs("dlq", []int{3, 9})
		assertEqual(u.T, "sibling depth", u.FetchReadyCount("sibling"), 0)

		for _, body := range [][]byte{edited.Body, newOrderMessage(0).Body} {
			u.runCLI(0, "audit", "find", fmt.Sprintf("%x", sha256.Sum256(body))).assertOutputContains(o.ID)
		}
		u.runCLI(0, "audit", "verify")
		if strings.Contains(u.readFile("state/audit.jsonl"), "12.50") {
			u.T.Error("the audit log contains an edited value")
		}
		info, err := os.Stat(o.Originals)
		brokertest.RequireNoError(u.T, err)
		assertEqual(u.T, "mode of the originals", info.Mode().Perm(), 0o600)
		assertEqual(u.T, "restored", u.runAction(0, "restore", o.Originals, "--to", "dlq", allowNoConsumers).Moved, 8)
		assertEqual(u.T, "original body", u.DrainQueue("dlq")[0].Body, newOrderMessage(0).Body)
	})
}

func TestEditAppliesInSavedPlansRunbooksAndRestore(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("source", "classic")
	u.DeclareQueue("work", "classic")
	u.Publish("", "source", 4, newOrderMessage)
	u.runCLI(2, "forward", "source", "--to", "work", "--edit", "bdy.total=1", "--yes")
	assertEqual(t, "guard", *u.runAction(4, "forward", "source", "--to", "work", "--engine", "shovel", "--edit", fixTotalEdit).Guard, action.GuardDriver)

	u.runCLI(0, "forward", "source", "--to", "work", "--edit", `headers.plan=join(["a", 'b=c'], ",")`, "--dry-run", "--save-plan", "plan.json")
	u.runAction(0, "forward", "--plan", "plan.json")
	u.writeFile("book.yaml", "params:\n  label: {default: 'x\", y'}\nsteps:\n  - forward:\n      queue: work\n      to: source\n"+
		"      edit: ['headers.book={{ label }}', '"+fixTotalEdit+"']\n")
	u.runCLI(0, "runbook", "run", "book.yaml", "--yes")
	u.runAction(0, "archive", "source", "--remove", "--file", "a.jsonl")
	o := u.runAction(0, "restore", "a.jsonl", "--to", "work", "--edit", "priority=3", allowNoConsumers)
	assertEqual(t, "diffs", len(o.Plan.Diffs), 3)
	m := u.DrainQueue("work")[0]
	assertEqual(t, "edited values", []any{m.Headers["plan"], m.Headers["book"], m.Priority, string(m.Body)},
		[]any{"a,b=c", `x", y`, uint8(3), formatOrder(0, "12.5")})
}

func TestConfirmedEditCountsFailuresBehindTheLastMovedMessage(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("source", "classic")
	u.DeclareQueue("work", "classic")
	u.Publish("", "source", 2, newOrderMessage)
	u.Publish("", "source", 1, func(int) amqp.Publishing { return amqp.Publishing{MessageId: "2", Body: []byte("not JSON")} })
	terminal := u.openTerminal(120, 40, "forward", "source", "--to", "work", "--edit", fixTotalEdit)
	terminal.waitForText(`- body.total: "12.50"`, "+ body.total: 12.5", "[y/N]").pressKeys("y", enter).waitForExit(5)
	u.drainAndAssertIDs("work", []int{0, 1})
	u.drainAndAssertIDs("source", []int{2})
}

func TestEditedExpirationStartsAfterUndoOfPark(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("work", "classic")
	u.Publish("", "work", 1, newOrderMessage)
	o := u.runAction(0, "forward", "work", "--park", "--edit", "expiration=600000")
	u.runCLI(0, "peek", o.Plan.To[0].Queue, "-o", "json").assertOutputContains(`"expiration":null`)
	u.runAction(0, "undo", o.ID, allowNoConsumers)
	assertEqual(t, "expiration", u.DrainQueue("work")[0].Expiration, "600000")
}

func TestCompressedBodiesAreMatchedShownAndMovedUnchanged(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("dlq", "classic")
	u.DeclareQueue("work", "classic")
	u.Publish("", "dlq", 6, func(i int) amqp.Publishing {
		m := newOrderMessage(i)
		if i == 5 {
			m.Body = make([]byte, message.MaxDecodedBodyBytes+1)
		}
		m = compressMessage(t, m)
		if i == 4 {
			m.Body = m.Body[:len(m.Body)/2]
		}
		return m
	})
	u.runCLI(0, "peek", "dlq").assertOutputContains(`"tenant": "t1"`, "fingerprint", "body_error")
	u.runCLI(0, "peek", "dlq", "-o", "json").assertOutputContains(`"tenant":"t1"`, `"fingerprint":`, `"body_error":`)

	o := u.runAction(5, "replay", "dlq", "--where", `body.tenant == "t1"`, allowNoConsumers)
	assertEqual(t, "moved and problems", []int64{o.Moved, countProblems(o)}, []int64{2, 2})
	assertEqual(t, "moved bytes", u.DrainQueue("work")[0].Body, compressMessage(t, newOrderMessage(1)).Body)

	o = u.runAction(5, "replay", "dlq", "--edit", fixTotalEdit, allowNoConsumers)
	assertEqual(t, "edited and problems", []int64{o.Moved, countProblems(o)}, []int64{2, 2})
	reader, err := gzip.NewReader(bytes.NewReader(u.DrainQueue("work")[0].Body))
	brokertest.RequireNoError(t, err)
	body, err := io.ReadAll(reader)
	brokertest.RequireNoError(t, err)
	assertEqual(t, "edited body", string(body), formatOrder(0, "12.5"))
	u.drainAndAssertIDs("dlq", []int{4, 5})
}

// BenchmarkReplayEdit reports the speed of a replay with --edit as a ratio of a plain replay of the same messages.
func BenchmarkReplayEdit(b *testing.B) {
	const messageCount, pairCount = 100_000, 3
	items := strings.Repeat(`{"sku":"A-1234567","quantity":2,"price":19.99},`, 20)
	body := []byte(`{"id":9007199254740993,"items":[` + strings.TrimSuffix(items, ",") + `],"total":"12.50"}`)
	u := newTestClientFor(brokertest.NewVhost(b))
	measureReplay := func(flags ...string) (seconds, mib float64) {
		u.DeclareQueue("dlq", "classic")
		u.DeclareQueue("work", "classic")
		defer u.deleteQueues("dlq", "work")
		u.Publish("", "dlq", messageCount, func(i int) amqp.Publishing {
			m := newOrderMessage(i)
			m.Body = body
			return m
		})
		return u.measureRun(append([]string{"replay", "dlq", "--rate", "unlimited", "--yes", allowNoConsumers}, flags...)...)
	}
	var ratios []float64
	var peakMemory float64
	for range pairCount {
		plainSeconds, _ := measureReplay()
		editSeconds, mib := measureReplay("--edit", fixTotalEdit)
		ratios, peakMemory = append(ratios, plainSeconds/editSeconds), max(peakMemory, mib)
	}
	b.ReportMetric(computeMedian(ratios), "edit/plain")
	b.ReportMetric(peakMemory, "MiB")
}
