package routing

import (
	"cmp"
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// probeTimeout bounds a permission probe, which a resource alarm blocks.
	probeTimeout = 10 * time.Second
	// maxProbedKeyCount bounds the probes of routing keys in one move. Each takes four round trips.
	maxProbedKeyCount = 16
	// arbitraryRoutingKey matches no list of permitted keys.
	arbitraryRoutingKey = "spillway probe ~"
)

type permissionKey struct{ exchange, key, queue string }

// CanRepublish reports whether the user may publish messages with any routing key back to queue.
func (r *Router) CanRepublish(ctx context.Context, queue string) (bool, error) {
	return r.hasPublishPermission(ctx, ForwardingExchangeName(queue), "", queue)
}

// canImpersonate reports whether the broker accepts userID as a user_id property from this client.
func (r *Router) canImpersonate(ctx context.Context, userID string) bool {
	if userID == r.Client.User() {
		return true
	}
	if r.isImpersonator == nil {
		tags, err := r.Client.FetchUserTags(ctx)
		debuglog.IgnoreError("fetch the user's tags", err)
		isSameUser := r.Client.APILogin.User == "" || r.Client.APILogin.User == r.Client.User()
		r.isImpersonator = new(err == nil && isSameUser && slices.Contains(tags, "impersonator"))
	}
	return *r.isImpersonator
}

// hasTopicPermission reports whether the user has the topic permission for each of keys. After maxProbedKeyCount probes it probes
// a new key only if it must: not if exchange seems to permit every key, and not if the forwarding exchange of queue can be used instead.
func (r *Router) hasTopicPermission(ctx context.Context, exchange, queue string, keys []string) (bool, error) {
	for _, key := range keys {
		topic := permissionKey{exchange: exchange, key: key}
		if !r.probedTopics[topic] && len(r.probedTopics) >= maxProbedKeyCount {
			permitsAnyKey, err := r.hasPublishPermission(ctx, exchange, arbitraryRoutingKey, "")
			if permitsAnyKey && !r.restrictedExchanges[exchange] {
				continue
			}
			canForward, forwardErr := r.CanRepublish(ctx, queue)
			if err := cmp.Or(err, forwardErr); canForward || err != nil {
				return false, err
			}
		}
		r.probedTopics[topic] = true
		isPermitted, err := r.hasPublishPermission(ctx, exchange, key, "")
		if !isPermitted {
			r.restrictedExchanges[exchange] = true
			return false, err
		}
	}
	return true, nil
}

// hasPublishPermission reports whether the user may publish to exchange. If queue is not empty,
// the user must also be allowed to declare the exchange and to bind the queue to it. The result is cached.
func (r *Router) hasPublishPermission(ctx context.Context, exchange, key, queue string) (isPermitted bool, err error) {
	r.probeMu.Lock()
	defer r.probeMu.Unlock()
	if isPermitted, isCached := r.permissions[permissionKey{exchange, key, queue}]; isCached {
		return isPermitted, nil
	}
	if r.probeConn == nil || r.probeConn.IsClosed() {
		r.probeConn, err = r.Client.Dial(ctx, "probe")
		if err != nil {
			return false, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, r.probeConn.Abort)()
	if queue == "" {
		isPermitted, err = r.probeConn.CanPublish(exchange, key)
	} else {
		isPermitted, err = r.probeConn.CanForward(exchange, key, queue)
	}
	// The broker could not encode its reply, so only the real call shows whether the permission is held.
	if brokererr.ReplyCode(err) == amqp.InternalError && brokererr.HasNonLatin1(r.Client.Vhost+exchange+queue) {
		debuglog.IgnoreError("probe the permission for exchange "+exchange, err)
		isPermitted, err = true, nil
		r.probeConn.Abort()
		r.probeConn = nil
	}
	if err == nil {
		r.permissions[permissionKey{exchange, key, queue}] = isPermitted
	}
	return isPermitted, err
}
