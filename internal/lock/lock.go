package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// nameCount is the number of queue names for one lock. A queue on a failed node can be neither declared
	// nor deleted until the node returns, so the lock is the first name that is not on a failed node.
	nameCount = 3
	// staleLockTimeout is how long the broker may take to delete the lock of a process that has just exited.
	staleLockTimeout = time.Second
	// pollInterval is the delay between two attempts to declare or to find a queue.
	pollInterval = 100 * time.Millisecond
	// fallbackCheckTimeout bounds the check of the fallback names, because a queue on a failed node does not reply.
	fallbackCheckTimeout = 2 * time.Second
	// releaseTimeout bounds queue.delete, so that an unresponsive broker does not block the exit.
	releaseTimeout = 2 * time.Second
)

// ErrNoPermission means that the user may not declare the lock's queue.
var ErrNoPermission = errors.New("no configure permission for the lock queue")

// errQueueLimit means that a limit on the number of queues prevents the declaration of the lock's queue.
var errQueueLimit = fmt.Errorf("no queue for the lock: %w", brokererr.ErrLimit)

func newQueueLimitError(cause error) error { return brokererr.Newf(errQueueLimit, "%v", cause) }

// IsUndeclarable reports whether err, from Acquire, means that a permission or a queue limit prevents the declaration of the lock's queue.
func IsUndeclarable(err error) bool {
	return errors.Is(err, ErrNoPermission) || errors.Is(err, errQueueLimit)
}

// HeldError means that another job holds the lock of Queue.
type HeldError struct {
	Queue string
	// Holder is zero if the management API does not show it.
	Holder Holder
}

func (e *HeldError) Error() string {
	holder := e.Holder
	if holder.ID == "" {
		return fmt.Sprintf("queue %s is locked by another action; run `spillway jobs` to see which", e.Queue)
	}
	return fmt.Sprintf("queue %s has been locked for %s by %s on %s (%s); wait, or run `spillway jobs stop %s`",
		e.Queue, text.FormatDuration(time.Since(holder.Since)), holder.Actor, holder.Machine, holder.Action, holder.ID)
}

// Subscriber consumes from the lock's queue while the lock is held.
type Subscriber interface {
	// Subscribe is called in a new goroutine after each acquisition, with the channel that declared queueName.
	Subscribe(conn *amqpconn.Conn, channel *amqp.Channel, queueName string)
	// PrepareForRelease is called before the queue is deleted.
	PrepareForRelease()
}

// Lock is one job's lock of Holder.Queue, and the connection that owns it. It is not safe for concurrent use.
type Lock struct {
	Client *broker.Client
	// Kind is KindMessages or KindConsumers.
	Kind   string
	Holder Holder
	// IsDestination marks a job's additional lock of a destination queue. ListHolders omits such a lock.
	IsDestination bool
	// Subscriber may be nil.
	Subscriber Subscriber

	conn         *amqpconn.Conn
	reservedConn *async.Reservation[*amqpconn.Conn]
	queueName    string
	// subscribing is done when Subscriber.Subscribe has returned.
	subscribing sync.WaitGroup
}

// QueueName returns the name of the exclusive queue, or "" if the lock is not held.
func (l *Lock) QueueName() string { return l.queueName }

// Conn returns the connection of the last Connect or Acquire, or nil.
// Nothing may publish on it: a resource alarm would then block its acks.
func (l *Lock) Conn() *amqpconn.Conn { return l.conn }

// PrefetchConn dials in the background for the next Connect. The connection is closed if ctx ends before that call.
func (l *Lock) PrefetchConn(ctx context.Context) {
	if l.conn == nil && l.reservedConn == nil {
		l.reservedConn = async.Reserve(ctx, func() (*amqpconn.Conn, error) { return l.dialConn(ctx) }, (*amqpconn.Conn).Close)
	}
}

func (l *Lock) dialConn(ctx context.Context) (*amqpconn.Conn, error) {
	return l.Client.Dial(ctx, l.Holder.Action+" "+l.Holder.ID)
}

// Connect returns the lock's connection, and dials if it is not open. A new connection does not hold the lock.
func (l *Lock) Connect(ctx context.Context) (_ *amqpconn.Conn, err error) {
	if l.conn == nil || l.conn.IsClosed() {
		l.queueName = ""
		l.conn, err = l.reservedConn.TakeOrOpen(func() (*amqpconn.Conn, error) { return l.dialConn(ctx) })
		l.reservedConn = nil
	}
	return l.conn, err
}

// FetchClusterName returns the cluster name that the AMQP server reports, or "" if it reports none.
func (l *Lock) FetchClusterName(ctx context.Context) (string, error) {
	conn, err := l.Connect(ctx)
	if err != nil {
		return "", err
	}
	name, _ := conn.Properties["cluster_name"].(string)
	return name, nil
}

// Acquire takes the lock unless it is held already. Its errors include ErrNoPermission, ErrDifferentCluster and *HeldError.
func (l *Lock) Acquire(ctx context.Context) error {
	conn, err := l.Connect(ctx)
	if err != nil || l.queueName != "" {
		return err
	}
	for index := range nameCount {
		name := l.buildQueueName(index)
		channel, err := l.declareQueue(ctx, name)
		if err != nil {
			return err
		}
		if channel == nil {
			if err := l.checkQueueIsDown(ctx, name); err != nil {
				return err
			}
			continue
		}
		l.queueName = name
		var opening errgroup.Group
		opening.Go(conn.OpenUtilityChannel)
		holderErr := l.checkNoOtherHolder(ctx, index)
		// A failed open can close the connection, which deletes the lock's queue, so its error is the cause.
		if err := cmp.Or(opening.Wait(), holderErr); err != nil {
			l.Release()
			return err
		}
		if l.Subscriber != nil {
			l.subscribing.Go(func() { l.Subscriber.Subscribe(conn, channel, name) })
		}
		return nil
	}
	return l.newHeldError(Holder{})
}

// Release releases the lock if it is held, and closes the connection. Acquire may be called again.
func (l *Lock) Release() {
	if l.queueName != "" {
		defer time.AfterFunc(releaseTimeout, l.conn.Abort).Stop()
		if l.Subscriber != nil {
			l.subscribing.Wait()
			l.Subscriber.PrepareForRelease()
		}
		// queue.delete is synchronous. Closing the connection only starts the deletion.
		debuglog.IgnoreError("delete the lock queue", deleteQueue(l.conn, l.queueName))
	}
	l.conn.CloseWithoutReply()
	l.conn, l.queueName = nil, ""
}

func deleteQueue(conn *amqpconn.Conn, name string) error {
	return conn.WithUtilityChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(name, false, false, false)
		return err
	})
}

func (l *Lock) buildQueueName(index int) string {
	kind, queue := l.Kind, l.Holder.Queue
	if index > 0 {
		kind += strconv.Itoa(index + 1)
	}
	if brokererr.HasNonLatin1(queue) {
		queue = url.PathEscape(queue)
	}
	return endpoint.ResourceName(kind, queue)
}

func (l *Lock) buildArguments() amqp.Table {
	arguments := l.Holder.Arguments()
	arguments["x-queue-type"] = "classic"
	if l.IsDestination {
		arguments[destinationArgument] = "true"
	}
	return arguments
}

// declareQueue returns a nil channel and no error if name is still in use after staleLockTimeout.
func (l *Lock) declareQueue(ctx context.Context, name string) (*amqp.Channel, error) {
	arguments := l.buildArguments()
	var channel *amqp.Channel
	isDeclared, err := wait.Until(ctx, pollInterval, staleLockTimeout, func() (_ bool, err error) {
		channel, err = l.conn.Channel()
		if err != nil {
			return false, err
		}
		_, err = channel.QueueDeclare(name, false, false, true, false, arguments)
		err = l.conn.TranslateLimit(err)
		if errors.Is(err, brokererr.ErrLimit) {
			return false, newQueueLimitError(err)
		}
		switch brokererr.ReplyCode(err) {
		case amqp.AccessRefused:
			return false, ErrNoPermission
		case amqp.ResourceLocked, amqp.PreconditionFailed, amqp.NotFound:
			debuglog.IgnoreError("declare the lock queue", err)
			return false, nil
		}
		return err == nil, err
	})
	if !isDeclared {
		return nil, err
	}
	return channel, nil
}

// checkQueueIsDown returns nil only if the management API lists name as down. Only such a name may be skipped.
func (l *Lock) checkQueueIsDown(ctx context.Context, name string) error {
	queues, err := l.Client.ListQueueDefinitions(ctx, l.Client.Vhost)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(queues, func(queue management.Queue) bool { return queue.Name == name })
	switch {
	case index < 0:
		return l.newHeldError(Holder{})
	case isAvailable(queues[index]):
		return l.newHeldError(ParseHolder(queues[index]))
	}
	return nil
}

// checkNoOtherHolder detects a job that took a later name while the name at ownIndex was on a failed node.
func (l *Lock) checkNoOtherHolder(ctx context.Context, ownIndex int) error {
	fallbackCtx, cancel := context.WithTimeout(ctx, fallbackCheckTimeout)
	defer cancel()
	var fallbacks []*async.Future[management.Queue]
	for index := ownIndex + 1; index < nameCount; index++ {
		fallbacks = append(fallbacks, async.Start(func() (management.Queue, error) {
			return l.Client.FetchQueueDepth(fallbackCtx, l.buildQueueName(index))
		}))
	}
	if err := verifyQueueIsVisible(ctx, l.Client, l.buildQueueName(ownIndex), l.Holder.ID); err != nil {
		return err
	}
	for _, fallback := range fallbacks {
		queue, err := fallback.Wait()
		if err == nil && isAvailable(queue) {
			return l.newHeldError(ParseHolder(queue))
		}
		debuglog.IgnoreError("fetch a fallback lock queue", err)
	}
	return nil
}

func (l *Lock) newHeldError(holder Holder) error {
	if holder.ID != "" && holder.ID == l.Holder.ID {
		return fmt.Errorf("the lock of queue %s still belongs to this action's lost connection; retry after the broker has closed it", l.Holder.Queue)
	}
	return &HeldError{Queue: l.Holder.Queue, Holder: holder}
}
