package e2e

import (
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func buildShovelCommand(flags ...string) []string {
	return append([]string{"forward", "source", "--to", "work", "--engine", "shovel"}, flags...)
}

func (u *testClient) declareShovelQueues(sourceType, destinationType string, messageCount int) {
	u.T.Helper()
	u.DeclareQueue("source", sourceType)
	u.DeclareQueue("work", destinationType)
	u.PublishNumbered("source", messageCount)
}

// throttleShovel returns a user whose shovel has a prefetch of 1, so that a test can act while it runs.
// The broker refuses that for a local shovel, so the move uses AMQP 0-9-1.
func (u *testClient) throttleShovel() *testClient {
	return u.startAPIProxy(func(request *http.Request) {
		if request.Method != http.MethodPut {
			return
		}
		var err error
		request.Body, request.ContentLength, err = editJSON(request.Body, func(shovel any) any {
			shovel.(map[string]any)["value"].(map[string]any)["src-prefetch-count"] = 1
			return shovel
		})
		if err != nil {
			u.T.Error(err)
		}
	}, nil)
}

func TestDeletedShovelReportsItsActualCount(t *testing.T) {
	const messageCount = 5000
	u := newTestClient(t)
	u.declareShovelQueues("classic", "quorum", messageCount)
	forward := u.throttleShovel().startAction(buildShovelCommand()...)
	u.waitForMovedCount(20)
	shovels, err := u.Client().ListShovels(t.Context())
	brokertest.RequireNoError(t, err)
	brokertest.RequireNoError(t, u.Client().DeleteShovel(t.Context(), shovels[0].Name))
	outcome := decodeJSON[action.Outcome](forward.assertExitCode(5).assertOutputMatches(`"error":"[^\n]*deleted`))
	assertEqual(t, "moved and remaining", []int64{outcome.Moved, *outcome.Remaining},
		[]int64{int64(u.FetchReadyCount("work")), int64(u.FetchReadyCount("source"))})
	assertEqual(t, "reconciled", outcome.Reconciled, new(true))
	if duplicateCount := u.drainAndCountDuplicates(messageCount, "source", "work"); int64(duplicateCount) > outcome.Duplicates {
		t.Errorf("%d duplicates, expected at most %d", duplicateCount, outcome.Duplicates)
	}
}

func TestShovelWithFailedFinalCountReportsUnknownCount(t *testing.T) {
	u := newTestClient(t)
	u.declareShovelQueues("classic", "classic", 100)
	tcpProxied, proxy := u.connectThroughProxy(u.AMQPPort, "SPILLWAY_URL="+u.URL(), 0)
	proxied := tcpProxied.startAPIProxy(func(request *http.Request) {
		if request.Method == http.MethodDelete {
			proxy.Close()
		}
	}, nil)
	outcome := decodeJSON[action.Outcome](proxied.startAction(buildShovelCommand()...).assertExitCode(5).assertOutputMatches(`"summary":"[^\n]*unknown`))
	assertEqual(t, "remaining", outcome.Remaining, nil)
	assertEqual(t, "reconciled", outcome.Reconciled, nil)
	u.drainAndAssertIDs("work", brokertest.ListIDs(100, nil))
}

func TestShovelStopsWhenPolicyCanDropMessages(t *testing.T) {
	keys := map[string]string{"length limit": "max-length", "TTL": "message-ttl"}
	runForEach(t, keys, func(u *testClient, key string) {
		u.declareShovelQueues("classic", "classic", 10)
		forward := u.startAction(buildShovelCommand("--follow", "--for", "1h")...)
		u.WaitForReadyCount("work", 10)
		u.setPolicy("policies", "work", 1, map[string]any{key: 600_000})
		assertEqual(u.T, "moved", forward.waitForResult(5).Moved, 10)
		forward.assertOutputContains(key)
		shovels, err := u.Client().ListShovels(u.T.Context())
		brokertest.RequireNoError(u.T, err)
		assertEqual(u.T, "shovel count", len(shovels), 0)
	})
}

func TestPurgeOfShovelDestinationFailsReconciliation(t *testing.T) {
	u := newTestClient(t)
	u.declareShovelQueues("classic", "classic", 100)
	proxied := u.startAPIProxy(func(request *http.Request) {
		if request.Method != http.MethodDelete {
			return
		}
		if err := u.CallAPI(t.Context(), http.MethodDelete, "queues/"+u.Vhost.Vhost+"/work/contents", nil); err != nil {
			t.Error(err)
		}
	}, nil)
	assertEqual(t, "reconciled", string(proxied.startAction(buildShovelCommand()...).waitForResult(5).Reconciled), "false")
}

func TestShovelCompletesWhileApplicationsUseBothQueues(t *testing.T) {
	u := newTestClient(t)
	u.declareShovelQueues("classic", "classic", 1000)
	consumer := u.newRecorder()
	consumer.startConsumer("work", 50, 0)
	forward := u.throttleShovel().startAction(buildShovelCommand()...)
	consumer.waitForIDs([]int{0})
	u.publishRange("source", 1000, 30)
	result := forward.waitForResult(0)
	assertEqual(t, "moved and reconciled", []any{result.Moved, string(result.Reconciled)}, []any{1000, "null"})
	u.drainAndAssertIDs("source", brokertest.ListIDs(1030, nil)[1000:])
}

func TestShovelMovesOnlyTheConfirmedCount(t *testing.T) {
	confirmedCounts := map[string]int{"empty plan": 0, "five messages": 5}
	runForEach(t, confirmedCounts, func(u *testClient, confirmedCount int) {
		u.declareShovelQueues("classic", "classic", confirmedCount)
		terminal := u.openTerminal(120, 40, buildShovelCommand()...).waitForText("[y/N]")
		u.publishRange("source", confirmedCount, 10)
		terminal.pressKeys("y", enter).waitForExit(0)
		assertEqual(u.T, "ready counts", []int{u.FetchReadyCount("source"), u.FetchReadyCount("work")}, []int{10, confirmedCount})
	})
}

func TestShovelRefusesMessagesThatWouldExpire(t *testing.T) {
	commands := map[string][]string{"forward": buildShovelCommand(), "park": {"forward", "source", "--park", "--engine", "shovel"}}
	runForEach(t, commands, func(u *testClient, args []string) {
		u.declareShovelQueues("classic", "classic", 5)
		u.Publish("", "source", 1, func(int) amqp.Publishing {
			message := brokertest.NewNumberedMessage(5)
			message.Expiration = "600000"
			return message
		})
		assertEqual(u.T, "guard", u.startAction(args...).waitForResult(4).Guard, action.GuardShortTTL)
		u.drainAndAssertIDs("source", brokertest.ListIDs(6, nil))
	})
}

func TestShovelPersistsTransientMessagesOfQuorumQueue(t *testing.T) {
	u := newTestClient(t)
	u.declareShovelQueues("quorum", "classic", 0)
	u.Publish("", "source", 20, buildTransientMessage)
	assertEqual(t, "reconciled", string(u.startAction(buildShovelCommand()...).waitForResult(0).Reconciled), "true")
	deliveries := u.DrainQueue("work")
	assertEqual(t, "message IDs", brokertest.ParseIDs(deliveries), brokertest.ListIDs(20, nil))
	for _, delivery := range deliveries {
		assertEqual(t, "delivery mode", delivery.DeliveryMode, amqp.Persistent)
	}
}
