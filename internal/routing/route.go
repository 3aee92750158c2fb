package routing

import (
	"context"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/message"
)

// Route is how to publish a message so that only Destination receives it.
type Route struct {
	Destination   *Destination
	Exchange, Key string
	// IsForwarding is set if Exchange is the destination's forwarding exchange, which may have to be declared.
	IsForwarding bool
}

// Prepare returns the route of msg to queue, or the reason why it cannot go there.
// It changes msg as far as an overridden guard or PersistsTransient allows.
func (r *Router) Prepare(ctx context.Context, msg *message.Message, queue string) (Route, *Problem, error) {
	destination, err := r.ResolveDestination(ctx, queue)
	if err != nil {
		return Route{}, nil, err
	}
	unrouted := Route{Destination: destination}
	if destination.Problem != nil {
		return unrouted, destination.Problem, nil
	}
	if problem := r.checkContent(ctx, msg); problem != nil {
		return unrouted, problem, nil
	}
	route, problem, err := r.findRoute(ctx, msg, destination)
	if problem != nil || err != nil {
		return unrouted, problem, err
	}
	if r.MustPersist(destination) && msg.DeliveryMode != amqp.Persistent {
		msg.DeliveryMode, r.HasPersisted = amqp.Persistent, true
	}
	if r.maxFrameSize > 0 && msg.HeaderFrameSize() > r.maxFrameSize {
		return unrouted, &Problem{Code: ProblemHeadersTooLarge, Text: "their headers, with those that a move adds, exceed the broker's frame_max; " +
			"save them with `spillway archive --remove`, shorten the headers in the file, and restore it"}, nil
	}
	problem, err = r.CheckExpiry(ctx, msg, route)
	return route, problem, err
}

// MustPersist reports whether a transient message has to be published to destination as persistent.
func (r *Router) MustPersist(destination *Destination) bool {
	return r.PersistsTransient && destination.Info.Type == "classic"
}

func (r *Router) isOverridden(guard string) bool { return slices.Contains(r.OverriddenGuards, guard) }

// checkContent returns the reason why msg cannot be published unchanged, or nil.
func (r *Router) checkContent(ctx context.Context, msg *message.Message) *Problem {
	// MajorVersion runs a regular expression, so it is called only for a malformed x-death header.
	if !msg.HasValidXDeath() && r.policySet.MajorVersion() < 4 {
		return &Problem{Code: ProblemMalformedXDeath,
			Text: "their x-death header is malformed, and RabbitMQ 3 would close the connection; archive them, correct the header, and restore them"}
	}
	if msg.IsAMQP10() && !r.isOverridden(GuardAMQP10) {
		return &Problem{Code: ProblemAMQP10, Guard: GuardAMQP10,
			Text: "they were published over AMQP 1.0, and a move over AMQP 0-9-1 drops properties such as subject and changes the type of ids"}
	}
	if msg.UserId == "" || r.canImpersonate(ctx, msg.UserId) {
		return nil
	}
	if !r.isOverridden(GuardUserID) {
		return &Problem{Code: ProblemUserID, Subject: msg.UserId, Guard: GuardUserID,
			Text: fmt.Sprintf("they have user_id %q, which the broker does not accept from user %q", msg.UserId, r.Client.User())}
	}
	msg.MoveUserIDToHeader()
	return nil
}

// findRoute keeps the exchange and routing key of msg if they reach only the destination. Otherwise it keeps the key.
func (r *Router) findRoute(ctx context.Context, msg *message.Message, destination *Destination) (Route, *Problem, error) {
	isOriginalUsable, err := r.canUseOriginalRoute(ctx, msg, destination.Name)
	if isOriginalUsable || err != nil {
		return Route{Destination: destination, Exchange: msg.Exchange, Key: msg.RoutingKey}, nil, err
	}
	if destination.forwardingExchange == "" {
		destination.forwardingExchange = ForwardingExchangeName(destination.Name)
	}
	canForward, err := r.hasPublishPermission(ctx, destination.forwardingExchange, "", destination.Name)
	if canForward || err != nil {
		return Route{Destination: destination, Exchange: destination.forwardingExchange, Key: msg.RoutingKey, IsForwarding: true}, nil, err
	}
	canUseDefault, err := r.hasPublishPermission(ctx, "", "", "")
	if !canUseDefault {
		return Route{}, &Problem{Code: ProblemNoPublishPermission, Subject: destination.Name,
			Text: fmt.Sprintf("user %q has no permission to publish to queue %q; `spillway doctor` prints the grant", r.Client.User(), destination.Name)}, err
	}
	ccKeys := msg.CCKeys()
	if (msg.RoutingKey != destination.Name || len(ccKeys) > 0) && !r.isOverridden(GuardRoutingKey) {
		return Route{}, &Problem{Code: ProblemRoutingKeyChange, Subject: destination.Name, Guard: GuardRoutingKey,
			Text: fmt.Sprintf("they would lose their routing keys, because user %q may not declare and bind exchange %q",
				r.Client.User(), destination.forwardingExchange)}, nil
	}
	if len(ccKeys) > 0 {
		msg.Headers[message.CCHeader] = strings.Join(ccKeys, ",")
		delete(msg.Headers, "CC")
	}
	return Route{Destination: destination, Key: destination.Name}, nil, nil
}

// canUseOriginalRoute rejects an exchange that has an alternate exchange. Such an exchange never returns a
// mandatory publish, so a binding that is removed during the move would divert messages unnoticed.
func (r *Router) canUseOriginalRoute(ctx context.Context, msg *message.Message, queue string) (bool, error) {
	keys := append([]string{msg.RoutingKey}, msg.CCKeys()...)
	if msg.Exchange == "" {
		if slices.ContainsFunc(keys, func(key string) bool { return key != queue }) {
			return false, nil
		}
		return r.hasPublishPermission(ctx, "", "", "")
	}
	exchange, err := r.fetchCachedExchange(ctx, msg.Exchange)
	if err != nil || exchange.resolveSingleQueue(keys...) != queue || exchange.hasAlternate {
		return false, err
	}
	if exchange.Type == "topic" {
		return r.hasTopicPermission(ctx, msg.Exchange, queue, keys)
	}
	return r.hasPublishPermission(ctx, msg.Exchange, "", "")
}
