package e2e

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var limited = amqp.Table{"x-delivery-limit": int32(20)}

func TestScanPreservesMessagesAndOrder(t *testing.T) {
	t.Parallel()
	for name, buildScanArgs := range map[string]func(i int) []string{
		"inspect": func(int) []string { return []string{"inspect", "q"} },
		"partial": func(i int) []string { return []string{"peek", "q", "--limit", fmt.Sprint(1 + i*7%45)} },
		"dry run": func(i int) []string {
			return []string{"forward", "q", "--park", "--dry-run", "--where", fmt.Sprint("body.n > ", i)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newTestClient(t)
			u.DeclareQueue("q", "quorum", limited)
			u.BindQueue("q", "events", "topic", "#")
			u.Publish("events", "order.paid", 40, brokertest.NewNumberedMessage)
			for i := range 30 {
				u.runCLI(0, buildScanArgs(i)...)
			}
			actual := u.DrainQueue("q")
			assertEqual(t, "the queue", brokertest.ParseIDs(actual), brokertest.ListIDs(40, nil))
			assertEqual(t, "the key", actual[39].RoutingKey, "order.paid")
			u.runCLI(0, "audit", "list", "-o", "json").assertOutputContains(`"action":"rewrite"`)
		})
	}
}

// incrementDeliveryCounts fetches and requeues the first n messages of queue the given number of times, as the management UI does.
func (u *testClient) incrementDeliveryCounts(queue string, n, times int) {
	u.T.Helper()
	ready := u.FetchReadyCount(queue)
	for range times {
		u.ConsumeN(queue, n, func(amqp.Delivery) error { return nil })
		u.WaitForReadyCount(queue, ready)
	}
}

func TestPartialScanDoesNotFetchRemainingMessages(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 12000)
	u.waitForStatistics("dlq")
	peek := func(u *testClient) { u.runCLI(0, "peek", "dlq", "--limit", "3") }
	peek(u)
	u.runAction(0, "replay", "dlq", "--dry-run", "--limit", "3000", allowNoConsumers)
	peek(u.newClientOnOtherHost("ben")) // The statistics do not include the previous scan yet.
	brokertest.WaitUntil(t, "updated statistics", func() bool {
		q, err := u.Client().FetchQueue(t.Context(), "dlq")
		return err == nil && q.Ready.Value > 0 && (!q.Returned.Valid || q.Returned.Value >= 3000)
	})
	_, err := u.Channel().QueueDelete("spillway.looked.dlq", false, false, false) // Simulates the expiry of the marker.
	brokertest.RequireNoError(t, err)
	u.runAction(0, "replay", "dlq", "--limit", "10", "--rate", "unlimited", allowNoConsumers)
	left := u.DrainQueue("dlq")
	assertEqual(t, "remaining IDs", brokertest.ParseIDs(left), brokertest.ListIDs(12000, nil)[10:])
	// From RabbitMQ 4, a dead letter keeps an x-delivery-count of 1 from the queue that rejected it.
	if count, _ := left[len(left)-1].Headers["x-delivery-count"].(int64); count > 1 {
		t.Errorf("the last message was delivered %d times", count)
	}
}

func TestAtLimitMessagesArePreserved(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"peek":    {"peek", "q", "--limit", "2"},
		"forward": {"forward", "q", "--to", "to", "--where", "body.n == 3", "--yes"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newTestClient(t)
			u.DeclareQueue("q", "quorum", amqp.Table{"x-delivery-limit": int32(2)})
			u.DeclareQueue("to", "classic")
			u.PublishNumbered("q", 12)
			u.incrementDeliveryCounts("q", 12, 2)
			if name == "peek" {
				u.runCLI(4, args...).assertOutputContains("spillway republish q")
				u.drainAndAssertIDs("q", append(brokertest.ListIDs(12, nil)[1:], 0))
				return
			}
			u.runCLI(0, args...)
			moved := func(i int) bool { return i == 3 }
			u.drainAndAssertIDs("q", brokertest.ListIDs(12, func(i int) bool { return !moved(i) }))
			u.drainAndAssertIDs("to", brokertest.ListIDs(12, moved))
		})
	}
}

func TestScanWithoutRepublishPermissionIsRefused(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "quorum", limited)
	u.PublishNumbered("q", 3)
	u.withEnv("SPILLWAY_URL="+u.AddUser("monitoring", "^$", "^$", ".*")).runCLI(4, "inspect", "q").assertOutputContains("republish")
	u.withEnv("SPILLWAY_URL="+u.AddUser("monitoring", "^spillway", "^spillway", ".*")).runCLI(4, "peek", "q").assertOutputContains("republish")
	u.withConfigContext("read_only: true", "").runCLI(4, "peek", "q").assertOutputMatches(`read.only`)
	assertEqual(t, "redelivered", u.DrainQueue("q")[0].Redelivered, false)
}

func testScanOfAutoDeleteSingleActiveAndStreamQueues(t *testing.T) {
	u := newTestClient(t)
	_, err := u.Channel().QueueDeclare("auto", true, true, false, false, nil)
	brokertest.RequireNoError(t, err)
	u.DeclareQueue("single", "classic", amqp.Table{"x-single-active-consumer": true})
	u.DeclareQueue("idle-single", "quorum", amqp.Table{"x-single-active-consumer": true})
	u.DeclareQueue("stream", "stream")
	for _, q := range []string{"auto", "single", "idle-single"} {
		u.PublishNumbered(q, 300)
	}
	u.startConsumer("single", 1, func(amqp.Delivery) error { return nil })
	for queue, expectedCount := range map[string]int64{"auto": 300, "single": 299, "idle-single": 300} {
		inspection := decodeJSON[messages.Inspection](u.runCLI(0, "inspect", queue, "-o", "json"))
		assertEqual(t, "scanned messages and groups of "+queue, []int64{inspection.Scanned, int64(len(inspection.Groups))}, []int64{expectedCount, 1})
	}
	u.runCLI(4, "inspect", "stream").assertOutputContains("stream")
	u.drainAndAssertIDs("idle-single", brokertest.ListIDs(300, nil))
	u.WaitForReadyCount("auto", 300)
}

func TestInspectGroupsByNormalizedError(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("errors", "classic")
	u.Publish("", "errors", 30, func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		m.Headers["rbs2-source-queue"] = "orders"
		m.Headers["rbs2-error-details"] = fmt.Sprintf("Order %d of 3f2504e0-4f89-11d3-9a0c-0305e82c33%02d not found\n  at line %d", i*31, i, i)
		if i%5 == 0 {
			m.Headers["rbs2-error-details"] = fmt.Sprintf("it's \"late\" \x1b[2J after %dms", i*100)
			m.Body = []byte("\x1b]0;title\x07\u009b")
		}
		return m
	})
	groups := decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "errors", "-o", "json")).Groups
	assertEqual(t, "groups", []any{len(groups), groups[0].Count, *groups[0].Error}, []any{2, int64(24), "Order <n> of <id> not found"})
	groups = append(groups, decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "errors", "--by", "headers.tenant", "-o", "json")).Groups...)
	for _, g := range groups {
		assertEqual(t, g.Where, decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "errors", "--where", g.Where, "-o", "json")).Matched, g.Count)
	}
	for _, args := range [][]string{{"inspect", "errors"}, {"peek", "errors"}, {"peek", "errors", "-o", "json"}} {
		if p := u.runCLI(0, args...); strings.ContainsAny(p.stdout.String(), "\x1b\x07\u009b") {
			t.Errorf("an escape code reached the terminal: %s", p)
		}
	}
}
