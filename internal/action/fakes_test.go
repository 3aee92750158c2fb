package action

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

const (
	testCluster = "test-cluster"
	testQueue   = "orders"
)

// fakeLock is a queueLock of a user who may not declare exchanges, so a saved plan's usage is recorded only locally.
type fakeLock struct {
	clusterName string
	acquireErr  error
	isHeld      bool
}

func (l *fakeLock) Connect(context.Context) (*amqpconn.Conn, error) {
	return nil, &amqp.Error{Code: amqp.AccessRefused}
}
func (l *fakeLock) PrefetchConn(context.Context)                     {}
func (l *fakeLock) Conn() *amqpconn.Conn                             { return nil }
func (l *fakeLock) FetchClusterName(context.Context) (string, error) { return l.clusterName, nil }
func (l *fakeLock) Release()                                         { l.isHeld = false }

func (l *fakeLock) Acquire(context.Context) error {
	l.isHeld = l.acquireErr == nil
	return l.acquireErr
}

func (l *fakeLock) QueueName() string {
	if l.isHeld {
		return "spillway.lock." + testQueue
	}
	return ""
}

// fakeChange plans to move 10 messages, and reports movedCount.
type fakeChange struct {
	movedCount            int64
	applyErr              error
	onApply               func(context.Context) error
	planCount, applyCount int
}

func (c *fakeChange) Plan(_ context.Context, job *Job) error {
	c.planCount++
	job.Plan.Summary, job.Plan.Messages = "forward 10 messages", new(int64(10))
	job.Plan.To = append(job.Plan.To, Target{Queue: "retry"})
	job.Plan.Undo = [][]string{{"forward", "retry"}}
	return nil
}

func (c *fakeChange) Apply(ctx context.Context, _ *Job, outcome *Outcome) error {
	c.applyCount++
	outcome.Moved = c.movedCount
	if c.onApply != nil {
		return c.onApply(ctx)
	}
	return c.applyErr
}

func serveManagementAPI(w http.ResponseWriter, request *http.Request) {
	switch path := request.URL.Path; {
	case strings.HasSuffix(path, "/overview"):
		fmt.Fprintf(w, `{"cluster_name":%q,"rabbitmq_version":"4.1.0"}`, testCluster)
	case strings.Contains(path, "policies"), strings.HasSuffix(path, "/nodes"):
		fmt.Fprint(w, `[]`)
	case strings.HasSuffix(path, "/events"):
		fmt.Fprint(w, `{"name":"events","type":"stream"}`)
	default:
		http.Error(w, `{"error":"Object Not Found","reason":"Not Found"}`, http.StatusNotFound)
	}
}

func newTestEnvironment(t *testing.T) *Environment {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(serveManagementAPI))
	t.Cleanup(server.Close)
	address, err := endpoint.ParseAddress(nil, []string{"http://ana:password@" + server.Listener.Addr().String()})
	requireNoError(t, err)
	address.Vhost = "shop"
	return &Environment{Client: broker.NewClient(address), Log: &audit.Log{Dir: t.TempDir()}, Identity: audit.Identity{Actor: "ana", OSUser: "ana-os"},
		ClassifierOptions: diagnose.Options{Flags: func(string) []string { return nil }}}
}

func newTestJob(t *testing.T, environment *Environment, options Options) (*Job, context.Context, *fakeLock) {
	job, ctx := environment.NewJob(t.Context(), Plan{Action: "forward", Queue: testQueue}, MessagesLock, options)
	sourceLock := &fakeLock{clusterName: testCluster}
	job.locks.source = sourceLock
	t.Cleanup(job.Close)
	return job, ctx, sourceLock
}

func executeChange(t *testing.T, environment *Environment, options Options, change Change) (*Outcome, error) {
	job, ctx, _ := newTestJob(t, environment, options)
	return job.Execute(ctx, change)
}

func readEvents(t *testing.T, environment *Environment) []*audit.Event {
	t.Helper()
	timeline, err := audit.ReadTimeline(environment.Log.Store())
	requireNoError(t, err)
	return timeline.Events
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertRefusedBy fails unless err is a refusal by expectedGuard, or is nil and expectedGuard is "".
func assertRefusedBy(t *testing.T, err error, expectedGuard string) {
	t.Helper()
	refusal, isRefusal := errors.AsType[*RefusalError](err)
	if err == nil && expectedGuard == "" || isRefusal && refusal.Guard == expectedGuard {
		return
	}
	t.Errorf("error = %v, expected guard %q", err, expectedGuard)
}
