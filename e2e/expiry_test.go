package e2e

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func buildExpiringMessage(id int) amqp.Publishing {
	message := buildDeadLetter(id)
	message.Expiration = "120000"
	return message
}

func TestExpiringMessagesAreRefusedWithoutConsumerOrDeadLetterRoute(t *testing.T) {
	runForEachQueueTypeAndVariant(t, moveCommands, func(u *testClient, queueType string, args []string) {
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.Publish("", "source", 20, buildExpiringMessage)
		assertEqual(u.T, "guard", u.startAction(args...).waitForResult(4).Guard, "short-ttl")
		u.WaitForReadyCount("source", 20)
		u.drainAndAssertIDs("source", brokertest.ListIDs(20, nil))
	})
}

func TestExpiringMessagesMoveToDestinationWithDeadLetterRoute(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 0)
		u.DeclareQueue("source", queueType)
		u.Publish("", "source", 20, buildExpiringMessage)
		u.startAction("forward", "source", "--to", "work").assertExitCode(0)
		u.drainAndAssertIDs("work", brokertest.ListIDs(20, nil))
	})
}

func TestDestinationTTLRequiresWorkingDeadLetterRoute(t *testing.T) {
	ttl := amqp.Table{"x-message-ttl": int32(500)}
	routes := map[string]func(u *testClient, queueType string){
		"routing key is not bound": func(u *testClient, queueType string) {
			u.BindQueue("expired", "dlx", "direct", "other-key")
			u.DeclareQueue("work", queueType, ttl, amqp.Table{"x-dead-letter-exchange": "dlx"})
		},
		"policy is skipped": func(u *testClient, queueType string) {
			u.BindQueue("expired", "dlx", "fanout", "")
			u.DeclareQueue("work", queueType, ttl)
			definition := u.buildUnsupportedPolicy(queueType)
			definition["dead-letter-exchange"] = "dlx"
			u.setPolicy("policies", "work", 0, definition)
		},
	}
	runForEachQueueTypeAndVariant(t, routes, func(u *testClient, queueType string, declareDestination func(*testClient, string)) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("expired", "classic")
		u.PublishNumbered("source", 20)
		declareDestination(u, queueType)
		assertEqual(u.T, "guard", u.startAction("forward", "source", "--to", "work").waitForResult(4).Guard, "short-ttl")
		u.drainAndAssertIDs("source", brokertest.ListIDs(20, nil))
	})
}

func TestDestinationTTLIsAcceptedWhenRoutingKeyIsBound(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("expired", "classic")
		u.BindQueue("expired", "dlx", "direct", "source")
		u.DeclareQueue("work", queueType, amqp.Table{"x-message-ttl": int32(100), "x-dead-letter-exchange": "dlx"})
		u.PublishNumbered("source", 20)
		u.startAction("forward", "source", "--to", "work").assertExitCode(0)
		u.requireExactlyOnce(20, "expired")
	})
}
