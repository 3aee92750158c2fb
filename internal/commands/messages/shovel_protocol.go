package messages

import (
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/routing"
)

// The values of a shovel's src-protocol and dest-protocol. A local shovel calls the queues directly, without a channel.
const (
	protocolLocal   = "local"
	protocolAMQP091 = "amqp091"
)

// shovelPrefetch bounds a shovel's unacked messages, and so the duplicates after a failure. A local shovel has up to twice as many.
const shovelPrefetch = 1000

// findLocalShovelObstacle returns the reason why the shovel to destination must use AMQP 0-9-1, or "".
func (r *forwardRun) findLocalShovelObstacle(destination *routing.Destination) string {
	switch {
	case !r.source.PolicySet.IsAtLeast(4, 2):
		return "the faster local protocol needs RabbitMQ 4.2"
	case r.router.MustPersist(destination):
		return "a local shovel cannot make transient messages persistent"
	case destination.Settings.TTL != nil && destination.Settings.DeadLetterExchange != nil:
		return "a local shovel keeps the broker's record of earlier deaths, by which the broker drops an expired message as a cycle"
	case r.follow && isDestinationInUse(destination):
		return "a local shovel that follows a queue can be counted only by an idle destination"
	}
	return ""
}

func isDestinationInUse(destination *routing.Destination) bool {
	return destination.Count.Consumers > 0 || destination.Info.Stats.PublishSeries.Rate > 0
}

// buildShovel returns a shovel that deletes itself after plannedCount messages, unless it follows the queue.
// It publishes through the forwarding exchange, so it keeps each routing key and never creates a queue.
func (s *shovelRun) buildShovel() management.Shovel {
	client := s.job.Client
	uri := "amqp:///" + url.PathEscape(client.Vhost)
	definition := management.Definition{"src-protocol": s.protocol, "src-queue": s.source.Info.Name, "dest-protocol": s.protocol,
		"dest-exchange": routing.ForwardingExchangeName(s.destination.Name), "ack-mode": "on-confirm", "reconnect-delay": 0}
	prefetch := int64(shovelPrefetch)
	if s.followDuration == 0 {
		definition["src-delete-after"], prefetch = s.plannedCount, min(prefetch, s.plannedCount)
	}
	if s.protocol == protocolLocal {
		// Without a user name a local shovel logs in as guest. With one, the internal authentication backend needs no password.
		uri = "amqp://" + url.User(client.User()).String() + "@/" + url.PathEscape(client.Vhost)
	} else {
		definition["src-prefetch-count"] = prefetch
	}
	definition["src-uri"], definition["dest-uri"] = uri, uri
	if s.job.Router().MustPersist(s.destination) {
		definition["dest-publish-properties"] = map[string]any{"delivery_mode": amqp.Persistent}
	}
	return management.Shovel{Name: ShovelName(s.job.ID), Value: definition}
}

// maxUnackedCount bounds the duplicates that an interrupted shovel causes.
func (s *shovelRun) maxUnackedCount() int64 {
	if s.protocol == protocolLocal {
		return 2 * shovelPrefetch
	}
	return shovelPrefetch
}
