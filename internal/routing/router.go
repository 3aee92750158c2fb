// Package routing resolves destination queues, and finds for each message a route that reaches only its destination.
package routing

import (
	"context"
	"errors"
	"sync"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// Destination is a queue that receives messages, as it was when the router first read it.
type Destination struct {
	Name     string
	Info     management.Queue
	Settings management.Settings
	Count    broker.Count
	// Budget limits its live and moved traffic together, in messages per second. 0 is no limit.
	Budget float64
	// PlannedCount is the number of messages that it will receive, as far as it is known.
	PlannedCount int64
	// Problem is set if nothing may be sent to it.
	Problem *Problem

	forwardingExchange string
	// deadLetterRoutes caches HasDeadLetterRoute by routing key.
	deadLetterRoutes map[string]bool
}

// Router reads destinations and routes on one cluster, and changes nothing there.
// Only Conn and CanRepublish may be called concurrently with other methods.
type Router struct {
	Client *broker.Client
	// ValidateDestination is called for each newly read destination. It may set Problem and Budget.
	ValidateDestination func(context.Context, *Destination)
	// PersistsTransient makes transient messages persistent if they go to a classic queue.
	// It is set if the source is a quorum queue, which stores every message on disk.
	PersistsTransient bool
	// HasPersisted is set after PersistsTransient has changed a message.
	HasPersisted bool
	// IgnoresExpiration skips the check of per-message TTLs, for messages that return to their own queue.
	IgnoresExpiration bool
	// OverriddenGuards are the per-message guards that Prepare does not apply.
	OverriddenGuards []string
	// IsAPIOnly is set for a job that has no AMQP connection. Such a router reads destinations, but finds no routes.
	IsAPIOnly bool

	connMu sync.Mutex
	conn   *amqpconn.Conn
	// probeMu guards probeConn and permissions. It is held during a probe, so that each probe runs once.
	probeMu sync.Mutex
	// probeConn is separate from conn because a probe publishes, so an alarm blocks it.
	probeConn *amqpconn.Conn

	maxFrameSize int
	policySet    *management.PolicySet
	destinations map[string]*Destination
	exchanges    map[string]cachedExchange
	queueExists  map[string]bool
	permissions  map[permissionKey]bool
	probedTopics map[permissionKey]bool
	// restrictedExchanges have refused a routing key.
	restrictedExchanges map[string]bool
	isImpersonator      *bool
}

// NewRouter returns a router that does not apply overriddenGuards.
func NewRouter(client *broker.Client, overriddenGuards []string) *Router {
	return &Router{Client: client, OverriddenGuards: overriddenGuards,
		destinations: map[string]*Destination{}, exchanges: map[string]cachedExchange{}, permissions: map[permissionKey]bool{},
		queueExists: map[string]bool{}, probedTopics: map[permissionKey]bool{}, restrictedExchanges: map[string]bool{}}
}

// Close closes the router's connections. It waits for a concurrent dial or probe, so cancel their context first.
func (r *Router) Close() {
	r.connMu.Lock()
	defer r.connMu.Unlock()
	r.probeMu.Lock()
	defer r.probeMu.Unlock()
	r.conn.CloseWithoutReply()
	r.probeConn.CloseWithoutReply()
}

// PrefetchConn prepares the connection of Conn in the background.
func (r *Router) PrefetchConn(ctx context.Context) {
	async.Prefetch("dial the control connection", func() error {
		conn, err := r.Conn(ctx)
		if conn == nil {
			return err
		}
		return conn.OpenUtilityChannel()
	})
}

// Conn returns a connection that never publishes. It reconnects if the connection was lost. It returns nil if IsAPIOnly is set.
func (r *Router) Conn(ctx context.Context) (_ *amqpconn.Conn, err error) {
	r.connMu.Lock()
	defer r.connMu.Unlock()
	if !r.IsAPIOnly && (r.conn == nil || r.conn.IsClosed()) {
		r.conn, err = r.Client.Dial(ctx, "control")
	}
	return r.conn, err
}

// InvalidateCache drops the policies, destinations and exchanges that were read.
func (r *Router) InvalidateCache() {
	r.policySet = nil
	clear(r.destinations)
	clear(r.exchanges)
	clear(r.queueExists)
}

// FetchPolicySet returns the cluster's policies, from the cache if possible.
func (r *Router) FetchPolicySet(ctx context.Context) (management.PolicySet, error) {
	if r.policySet == nil {
		policySet, err := r.Client.FetchPolicySet(ctx, r.Client.Vhost)
		if err != nil {
			return policySet, err
		}
		r.policySet = &policySet
	}
	return *r.policySet, nil
}

// ResolveDestination reads a queue. A queue that does not exist is returned with a Problem, and is never created.
func (r *Router) ResolveDestination(ctx context.Context, name string) (*Destination, error) {
	if cached := r.destinations[name]; cached != nil {
		return cached, nil
	}
	policySet, err := r.FetchPolicySet(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := r.Conn(ctx)
	if err != nil {
		return nil, err
	}
	r.recordFrameSize(conn)
	destination := &Destination{Name: name}
	destination.Info, err = r.Client.FetchQueue(ctx, name)
	if errors.Is(err, brokererr.ErrNotFound) {
		destination.Problem = &Problem{Code: ProblemDestinationNotFound, Subject: name, Text: err.Error()}
		r.destinations[name] = destination
		return destination, nil
	}
	if err == nil && !destination.Info.Exclusive {
		destination.Count, err = r.Client.FetchCount(ctx, conn, name)
	}
	if err != nil {
		return nil, err
	}
	destination.Settings = policySet.ResolveSettings(destination.Info)
	if r.ValidateDestination != nil {
		r.ValidateDestination(ctx, destination)
	}
	r.destinations[name] = destination
	return destination, nil
}

// SetValidator sets ValidateDestination, and applies it to the destinations that are already cached.
func (r *Router) SetValidator(ctx context.Context, validate func(context.Context, *Destination)) {
	r.ValidateDestination = validate
	for _, destination := range r.destinations {
		if destination.Problem == nil {
			validate(ctx, destination)
		}
	}
}

// AssumeDeclared caches a queue that is not yet declared as an empty destination.
func (r *Router) AssumeDeclared(ctx context.Context, queue management.Queue) (*Destination, error) {
	policySet, err := r.FetchPolicySet(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := r.Conn(ctx)
	if err != nil {
		return nil, err
	}
	r.recordFrameSize(conn)
	r.destinations[queue.Name] = &Destination{Name: queue.Name, Info: queue, Settings: policySet.ResolveSettings(queue)}
	return r.destinations[queue.Name], nil
}

func (r *Router) recordFrameSize(conn *amqpconn.Conn) {
	if conn != nil {
		r.maxFrameSize = conn.MaxHeaderFrameSize()
	}
}
