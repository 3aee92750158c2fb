package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestForwardToLengthLimitedQueueDropsNoMessage(t *testing.T) {
	t.Parallel()
	policy := func(queueType, definition string) func(*testClient) {
		return func(u *testClient) {
			u.DeclareQueue("small", "classic")
			u.PutResource(queueType+"/"+u.Vhost.Vhost+"/cap", `{"pattern":"^(?!big)sm","apply-to":"queues","definition":`+definition+`}`)
		}
	}
	for name, declareDestination := range map[string]func(*testClient){
		"argument": func(u *testClient) { u.DeclareQueue("small", "classic", amqp.Table{"x-max-length": int32(10)}) },
		"quorum":   func(u *testClient) { u.DeclareQueue("small", "quorum", amqp.Table{"x-max-length": int32(10)}) },
		"reject-publish": func(u *testClient) {
			u.DeclareQueue("small", "classic", amqp.Table{"x-max-length": int32(10), "x-overflow": "reject-publish"})
		},
		"bytes":           func(u *testClient) { u.DeclareQueue("small", "classic", amqp.Table{"x-max-length-bytes": int32(100)}) },
		"fresh policy":    policy("policies", `{"max-length":10}`),
		"operator policy": policy("operator-policies", `{"max-length":10}`),
	} {
		t.Run(name, func(t *testing.T) {
			u := newTestClient(t)
			u.DeclareQueue("big", "classic")
			u.PublishNumbered("big", 100)
			declareDestination(u)
			u.startCLI("forward", "big", "--to", "small", "--yes").assertExitCode(4, 5)
			u.startCLI("forward", "big", "--to", "small", "--yes", "--where", "true").assertExitCode(5)
			assertEqual(t, "duplicates", u.drainAndCountDuplicates(100, "big", "small"), 0)
		})
	}
}

func TestForwardWaitsForDestinationCapacity(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("big", "classic")
	u.DeclareQueue("small", "classic", amqp.Table{"x-max-length": int32(10)})
	u.PublishNumbered("big", 300)
	done := u.startConsumer("small", 1, func(d amqp.Delivery) error { time.Sleep(2 * time.Millisecond); return d.Ack(false) })
	u.runAction(0, "forward", "big", "--to", "small")
	brokertest.WaitUntil(t, "all 300 consumed", func() bool { return done.Load() == 300 })
}

func TestDestinationsThatWouldLoseMessagesAreRefused(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 5)
	u.DeclareQueue("brief", "classic", amqp.Table{"x-message-ttl": int32(1000), "x-dead-letter-exchange": "nowhere"})
	u.DeclareQueue("expiring", "classic", amqp.Table{"x-expires": int32(600000)})
	_, err := u.Channel().QueueDeclare("auto", true, true, false, false, nil)
	brokertest.RequireNoError(t, err)
	for to, guard := range map[string]string{"brief": "short-ttl", "expiring": "temporary-destination", "auto": "temporary-destination", "q": "destination",
		"brie": "destination"} {
		assertEqual(t, "the guard for "+to, *u.runAction(4, "forward", "q", "--to", to).Guard, guard)
	}
	u.runRefused("destination", "forward", "q", "--to", "q", "--to-url", u.URL(), "--to-api", u.API(), "--yes")
	u.PutResource("policies/"+u.Vhost.Vhost+"/all", `{"pattern":"^spillway","definition":{"message-ttl":86400000}}`)
	u.runRefused("short-ttl", "forward", "q", "--park", "--yes")
	u.drainAndAssertIDs("q", brokertest.ListIDs(5, nil))
}

func TestShardingPreservesOrderPerKey(t *testing.T) {
	u := newTestClient(t)
	shards := []string{"s0", "s1", "s2"}
	for _, q := range append(shards, "q") {
		u.DeclareQueue(q, "quorum")
	}
	u.PublishNumbered("q", 3000)
	args := []string{"forward", "q", "--to", "s0", "--to", "s1", "--to", "s2", "--key", "body.n % 50"}
	undone := u.runAction(0, args...)
	assertEqual(t, "undone", u.runAction(0, "undo", undone.ID, allowNoConsumers).Moved, 3000)
	u.runAction(0, args...)
	shardByKey, last, total := map[int]string{}, map[int]int{}, 0
	for _, q := range shards {
		ids := brokertest.ParseIDs(u.DrainQueue(q))
		total += len(ids)
		if len(ids) < 300 {
			t.Errorf("%s got only %d", q, len(ids))
		}
		for _, id := range ids {
			if key := id % 50; shardByKey[key] != "" && (shardByKey[key] != q || last[key] >= id) {
				t.Fatalf("message %d is in %s, after %d in %s", id, q, last[key], shardByKey[key])
			}
			shardByKey[id%50], last[id%50] = q, id
		}
	}
	assertEqual(t, "messages", total, 3000)
	u.startConsumer("q", 1, ackDelivery)
	assertEqual(t, "the guard", *u.runAction(4, args...).Guard, "live-consumers")
}

func TestParkAndUndo(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("q", queueType)
		u.BindQueue("q", "orders", "direct", "new")
		u.Publish("orders", "new", 50, func(i int) amqp.Publishing {
			m := brokertest.NewNumberedMessage(i)
			m.Expiration = "600000"
			return m
		})
		parked := u.runAction(0, "forward", "q", "--park")
		holding := "spillway.park.q." + parked.ID
		u.WaitForReadyCount(holding, 50)
		// RabbitMQ 3 can omit a queue from a listing while other tests declare queues.
		brokertest.WaitUntil(u.T, "the holding queue in jobs", func() bool {
			listed := u.runCLI(0, "jobs").stdout.String()
			return strings.Contains(listed, holding) && strings.Contains(listed, "spillway undo "+parked.ID)
		})
		assertEqual(u.T, "messages without expiration",
			len(decodeJSON[struct{ Messages []any }](u.runCLI(0, "peek", holding, "--where", "expiration == nil", "-o", "json")).Messages), 10)
		u.runRefused("no-consumers", "undo", parked.ID, "--yes")
		u.runAction(0, "undo", parked.ID, "--limit", "20", allowNoConsumers)
		u.newClientOnOtherHost("ben").runAction(0, "undo", parked.ID, allowNoConsumers)
		u.runCLI(1, "peek", holding)
		u.runRefused("source", "undo", parked.ID, "--yes", allowNoConsumers)
		actual := u.DrainQueue("q")
		assertEqual(u.T, "the queue", brokertest.ParseIDs(actual), brokertest.ListIDs(50, nil))
		assertEqual(u.T, "route and TTL", []string{actual[0].Exchange, actual[0].RoutingKey, actual[0].Expiration}, []string{"orders", "new", "600000"})
	})
}

func TestUndoOfReplayIsRefused(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 1)
	replay := u.runAction(0, "replay", "dlq", allowNoConsumers)
	assertEqual(t, "undo command", replay.Undo, nil)
	u.runRefused("source", "undo", replay.ID, "--yes", allowNoConsumers)
	u.runCLI(1, "undo", "zzzzzz", "--yes").assertOutputContains("zzzzzz")
}

func TestFollowMovesNewMessagesUntilLimit(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("q", queueType)
		other := brokertest.NewVhostOn(u.T, u.Broker)
		other.DeclareQueue("q", queueType)
		p := u.startCLI("forward", "q", "--to", "q", "--to-url", other.URL(), "--to-api", u.API(), "--where", "body.n % 10 != 0", "--follow", "--for", "1h",
			"--limit", "180", "--yes")
		for batch := range 10 {
			u.Publish("", "q", 20, func(i int) amqp.Publishing { return brokertest.NewNumberedMessage(20*batch + i) })
			other.WaitForReadyCount("q", 18*(batch+1))
		}
		p.assertExitCode(0)
		assertEqual(u.T, "the other vhost", brokertest.ParseIDs(other.DrainQueue("q")), brokertest.ListIDs(200, func(i int) bool { return i%10 != 0 }))
		u.drainAndAssertIDs("q", brokertest.ListIDs(200, func(i int) bool { return i%10 == 0 }))
		assertEqual(u.T, "an idle follow", u.runAction(0, "forward", "q", "--park", "--follow", "--for", "1s").CreatedResources, nil)
	})
}

func TestShovelEngine(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("q", queueType)
		u.DeclareQueue("to", queueType)
		u.DeclareQueue("capped", queueType, amqp.Table{"x-max-length": int32(100000)})
		u.PublishNumbered("q", 2500)
		shovel := []string{"forward", "q", "--engine", "shovel", "--to"}
		u.runAction(4, append(shovel, "to", "--rate", "10")...)
		u.runAction(4, append(shovel, "to", "--where", "true")...)
		u.runAction(4, append(shovel, "capped")...)
		u.runAction(4, append(shovel, "mistyped")...)
		assertEqual(u.T, "moved", u.runAction(0, append(shovel, "to")...).Moved, 2500)
		actual := u.DrainQueue("to")
		assertEqual(u.T, "the destination", brokertest.ParseIDs(actual), brokertest.ListIDs(2500, nil))
		assertEqual(u.T, "the key, and what is left", []any{actual[0].RoutingKey, u.FetchReadyCount("q")}, []any{"q", 0})

		// A shovel outlives a process that is killed, and is then listed and can be removed.
		p := u.startCLI(append(shovel, "to", "--follow", "--for", "1h", "--yes")...)
		u.PublishNumbered("q", 1)
		u.WaitForReadyCount("to", 1)
		brokertest.WaitUntil(u.T, "the shovel", func() bool { s, _ := u.Client().ListShovels(u.T.Context()); return len(s) == 1 })
		brokertest.RequireNoError(u.T, p.Process.Kill())
		p.assertExitCode(-1)
		left := decodeJSON[struct{ Left []struct{ ID string } }](u.runCLI(0, "jobs", "-o", "json")).Left
		u.runAction(0, "undo", left[0].ID)
		if u.CallAPI(u.T.Context(), http.MethodGet, fmt.Sprintf("parameters/shovel/%s/spillway.shovel.%s", u.Vhost.Vhost, left[0].ID), nil) == nil {
			u.T.Error("the shovel is still there")
		}
	})
}

func TestJobsPauseResumeAndStopFromAnotherHost(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 5000)
	u.waitForStatistics("dlq")
	p := u.withEnv("SPILLWAY_ACTOR=ana").startCLI("replay", "dlq", "--rate", "50", "--yes", allowNoConsumers, "-o", "json")
	u.waitForMovedCount(1)
	ben := u.newClientOnOtherHost("ben")
	ben.runRefused("locked", "replay", "dlq", "--yes", allowNoConsumers).assertOutputContains("ana", "spillway jobs stop")
	ben.runCLI(4, "inspect", "dlq")
	id := decodeJSON[struct{ Jobs []lock.Holder }](ben.runCLI(0, "jobs", "-o", "json")).Jobs[0].ID
	ben.runCLI(0, "jobs", "pause", id)
	ben.runCLI(0, "jobs", "-o", "json").assertOutputContains(`"paused":true`, `"actor":"ana"`)
	held := u.FetchReadyCount("work")
	time.Sleep(time.Second)
	if now := u.FetchReadyCount("work"); now > held+2 {
		t.Errorf("%d were moved during the pause", now-held)
	}
	ben.runCLI(0, "jobs", "resume", id)
	u.waitForMovedCount(held + 10)
	ben.runCLI(0, "jobs", "stop", id)
	moved := int(decodeJSON[action.Outcome](p.assertExitCode(5).assertOutputMatches(`"error":"[^\n]*\bben\b`)).Moved)
	u.drainAndAssertIDs("work", brokertest.ListIDs(moved, nil))
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(5000, nil)[moved:])
	ben.runCLI(1, "jobs", "stop", id)
}

func TestSpecialCharactersInQueueNamesAreEscaped(t *testing.T) {
	u := newTestClient(t)
	names := []string{"a/b?c#d%2F", "订单 $(touch pwned) 'q'", "-x", "[a]*", "esc\x1b[31m", strings.Repeat("long", 63)}
	for _, name := range names {
		u.DeclareQueue(name, "classic")
		u.PublishNumbered(name, 2)
	}
	for _, name := range names {
		p := u.runCLI(3, "diagnose", "--", name)
		o := decodeJSON[action.Outcome](u.runShell(0, strings.Replace(decodeJSON[action.Outcome](u.runCLI(0, "forward", "--park", "--dry-run", "-o",
			"json", "--", name)).Plan.Command, "forward", "forward --yes -o json", 1)))
		u.runShell(0, *o.Undo+" --yes "+allowNoConsumers)
		u.drainAndAssertIDs(name, []int{0, 1})
		if strings.Contains(p.stdout.String(), "\x1b") {
			t.Errorf("an escape code reached the terminal: %s", p)
		}
	}
	if slices.Contains(strings.Fields(u.runShell(0, "ls").stdout.String()), "pwned") {
		t.Error("the shell executed a queue name")
	}
}
