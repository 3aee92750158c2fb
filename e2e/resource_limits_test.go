package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// newLimitedUser returns a client with a new user, and that user's name.
func (u *testClient) newLimitedUser() (*testClient, string) {
	address := u.AddUser("management", ".*", ".*", ".*")
	parsed, err := url.Parse(address)
	brokertest.RequireNoError(u.T, err)
	return u.withEnv("SPILLWAY_URL=" + address), parsed.User.Username()
}

func (u *testClient) setLimit(path string, value int) {
	u.PutResource(path, fmt.Sprintf(`{"value":%d}`, value))
}

// Each limit rises until the commands succeed, so that every connection, channel and queue is refused once.
func TestLongLimitIsNamedWhereverItIsReached(t *testing.T) {
	type limit struct {
		name, fixCommand string
		minValue         int
	}
	limits := map[string]limit{
		"vhost queues":      {"max-queues", "set_vhost_limits", 2},
		"vhost connections": {"max-connections", "set_vhost_limits", 1},
		"user connections":  {"max-connections", "set_user_limits", 0},
		"user channels":     {"max-channels", "set_user_limits", 0},
	}
	runForEachQueueTypeAndVariant(t, limits, func(u *testClient, queueType string, l limit) {
		const messageCount, maxValue = 200, 20
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.PublishNumbered("source", messageCount)
		limited, user := u.newLimitedUser()
		path := "user-limits/" + user + "/" + l.name
		if l.fixCommand == "set_vhost_limits" {
			path = "vhost-limits/" + u.Vhost.Vhost + "/" + l.name
		}
		u.setLimit(path, l.minValue)
		limited.requireFailedCheck(0, "limits", l.fixCommand)
		for _, args := range [][]string{
			{"inspect", "source"},
			{"quarantine", "source", "--where", "false", "--for", "100ms", "--yes"},
			{"forward", "source", "--to", "work", "--yes"},
		} {
			for value := l.minValue; ; value++ {
				u.setLimit(path, value)
				command := limited.startCLI(args...).assertExitCode(0, 1, 4, 5)
				if command.exitCode() == 0 {
					break
				}
				command.assertOutputContains(l.name, l.fixCommand)
				if value == maxValue {
					u.T.Fatalf("the command fails with a limit of %d: %s", value, command)
				}
			}
		}
		u.drainAndAssertIDs("work", brokertest.ListIDs(messageCount, nil))
		assertEqual(u.T, "ready count of source", u.FetchReadyCount("source"), 0)
	})
}

func TestScanAtChannelLimitKeepsOrder(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		const messageCount = 9000
		arguments := amqp.Table{}
		if queueType == "quorum" {
			arguments["x-delivery-limit"] = 20 // the default from RabbitMQ 4, which makes the first batches small
		}
		u.DeclareQueue("source", queueType, arguments)
		u.PublishNumbered("source", messageCount)
		limited, user := u.newLimitedUser()
		u.setLimit("user-limits/"+user+"/max-channels", 8)
		scan := decodeJSON[scanResult](limited.runCLI(0, "inspect", "source", "-o", "json"))
		assertEqual(u.T, "complete", scan.Complete, new(queueType == "classic"))
		// After a longer scan, the limited one has to hold all that the longer one has requeued.
		u.runCLI(0, "inspect", "source", "--limit", "7000")
		limited.runCLI(0, "inspect", "source")
		u.drainAndAssertIDs("source", brokertest.ListIDs(messageCount, nil))
	})
}

func TestLongFilteredMoveAtChannelLimitKeepsOrder(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		const messageCount = 4000
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.PublishNumbered("source", messageCount)
		limited, user := u.newLimitedUser()
		u.setLimit("user-limits/"+user+"/max-channels", 15)
		limited.runAction(0, "forward", "source", "--to", "work", "--where", "body.n % 2 == 0")
		u.drainAndAssertIDs("work", brokertest.ListIDs(messageCount, func(id int) bool { return id%2 == 0 }))
		u.drainAndAssertIDs("source", brokertest.ListIDs(messageCount, func(id int) bool { return id%2 == 1 }))
	})
}

func TestReplayContinuesWithoutLockAndTapAtQueueLimit(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 20)
	u.setLimit("vhost-limits/"+u.Vhost.Vhost+"/max-queues", 2)
	args := []string{"replay", "dlq", "--rate", "unlimited", allowNoConsumers}
	u.runRefused("no-lock", append(slices.Clone(args), "--yes")...).assertOutputContains("max-queues")
	u.runAction(0, append(args, "--allow", "no-lock")...)
	u.drainAndAssertIDs("work", brokertest.ListIDs(20, nil))
}

func TestScansKeepOrderWithoutRequeueMarker(t *testing.T) {
	u := newTestClient(t)
	const messageCount = 3000
	u.CreateDeadLetters("quorum", messageCount)
	u.setLimit("vhost-limits/"+u.Vhost.Vhost+"/max-queues", 3)
	u.runCLI(0, "inspect", "dlq", "--limit", "2800")
	u.runCLI(0, "peek", "dlq", "--limit", "1")
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(messageCount, nil))
}

func TestReplayMovesRoutingKeysThatTopicPermissionsExclude(t *testing.T) {
	u := newTestClient(t)
	const messageCount = 60
	buildKey := func(id int) string { return fmt.Sprint([]string{"eu", "us"}[id%2], ".", id/4) }
	u.DeclareQueue("dlq", "classic")
	u.BindQueue("dlq", "dlx", "fanout", "")
	u.DeclareQueue("work", "classic", amqp.Table{"x-dead-letter-exchange": "dlx"})
	u.BindQueue("work", "events", "topic", "#")
	createDeadLetters := func() {
		for id := range messageCount {
			u.Publish("events", buildKey(id), 1, func(int) amqp.Publishing { return brokertest.NewNumberedMessage(id) })
		}
		u.RejectN("work", messageCount)
		u.WaitForReadyCount("dlq", messageCount)
	}
	createDeadLetters()
	u.runAction(0, "replay", "dlq", "--rate", "unlimited", allowNoConsumers)
	assertEqual(t, "exchange of the last key without topic permissions", u.DrainQueue("work")[messageCount-1].Exchange, "events")

	createDeadLetters()
	limited, user := u.newLimitedUser()
	u.PutResource("topic-permissions/"+u.Vhost.Vhost+"/"+user, `{"exchange":"events","write":"^eu\\.","read":".*"}`)
	limited.requireFailedCheck(0, "topics", "set_topic_permissions")
	limited.runAction(0, "replay", "dlq", "--rate", "unlimited", allowNoConsumers)
	deliveries := u.DrainQueue("work")
	assertEqual(t, "message IDs", brokertest.ParseIDs(deliveries), brokertest.ListIDs(messageCount, nil))
	for id, delivery := range deliveries {
		assertEqual(t, "routing key", delivery.RoutingKey, buildKey(id))
	}
	assertEqual(t, "exchange of a permitted key", deliveries[0].Exchange, "events")
}
