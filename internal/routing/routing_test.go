package routing

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/message"
)

// topologyResponses are the management API's responses for vhost "test", by path.
var topologyResponses = map[string]string{
	"exchanges/test/events": `{"name":"events","type":"topic"}`,
	"exchanges/test/events/bindings/source": `[{"destination":"orders","destination_type":"queue","routing_key":"order.*"},
		{"destination":"billing","destination_type":"queue","routing_key":"*.paid"}]`,
	"exchanges/test/diverting":                 `{"name":"diverting","type":"direct","arguments":{"alternate-exchange":"events"}}`,
	"exchanges/test/diverting/bindings/source": `[{"destination":"orders","destination_type":"queue","routing_key":"order.new"}]`,
	"exchanges/test/cycle":                     `{"name":"cycle","type":"fanout"}`,
	"exchanges/test/cycle/bindings/source":     `[{"destination":"cycle","destination_type":"exchange"}]`,
	"queues/test/billing":                      `{"name":"billing"}`,
}

// newTestRouter returns a router whose policies and permissions are cached, so that it needs no AMQP connection.
func newTestRouter(t *testing.T) *Router {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, isFound := topologyResponses[strings.TrimPrefix(request.URL.Path, "/api/")]
		if !isFound {
			w.WriteHeader(http.StatusNotFound)
			body = `{"error":"Object Not Found","reason":"Not Found"}`
		}
		if _, err := io.WriteString(w, body); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	apiURL := &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
	router := NewRouter(broker.NewClient(endpoint.Address{API: []*url.URL{apiURL}, Vhost: "test"}), nil)
	router.policySet = &management.PolicySet{}
	router.isImpersonator = new(false)
	router.destinations["orders"] = &Destination{Name: "orders"}
	for _, key := range []permissionKey{
		{}, {exchange: "events", key: "order.new"}, {exchange: "diverting"}, {exchange: ForwardingExchangeName("orders"), queue: "orders"},
	} {
		router.permissions[key] = true
	}
	return router
}

func extractCode(problem *Problem) ProblemCode {
	if problem == nil {
		return 0
	}
	return problem.Code
}

func TestPrepareSelectsRouteThatReachesOnlyTheDestination(t *testing.T) {
	forwarding := ForwardingExchangeName("orders")
	for _, test := range []struct{ exchange, key, expectedExchange string }{
		{"events", "order.new", "events"},
		{"events", "order.paid", forwarding},
		{"diverting", "order.new", forwarding},
		{"deleted", "order.new", forwarding},
		{"", "orders", ""},
		{"", "billing", forwarding},
	} {
		route, problem, err := newTestRouter(t).Prepare(t.Context(), &message.Message{Exchange: test.exchange, RoutingKey: test.key}, "orders")
		if err != nil || problem != nil || route.Exchange != test.expectedExchange || route.Key != test.key {
			t.Errorf("%+v: route %+v, problem %+v, error %v", test, route, problem, err)
		}
	}
}

func TestPrepareReportsProblemUnlessGuardIsOverridden(t *testing.T) {
	for _, test := range []struct {
		guard        string
		properties   amqp.Publishing
		expectedCode ProblemCode
	}{
		{GuardUserID, amqp.Publishing{UserId: "other"}, ProblemUserID},
		{GuardAMQP10, amqp.Publishing{Type: "amqp-1.0", Body: []byte{0}}, ProblemAMQP10},
		{GuardRoutingKey, amqp.Publishing{}, ProblemRoutingKeyChange},
		{GuardShortTTL, amqp.Publishing{Expiration: "1000"}, ProblemMessageTTL},
	} {
		router := newTestRouter(t)
		router.permissions[permissionKey{exchange: ForwardingExchangeName("orders"), queue: "orders"}] = test.guard != GuardRoutingKey
		msg := &message.Message{Publishing: test.properties, RoutingKey: "order.new"}
		msg.Headers = amqp.Table{}
		_, problem, err := router.Prepare(t.Context(), msg, "orders")
		if err != nil || extractCode(problem) != test.expectedCode || problem.Guard != test.guard {
			t.Errorf("%s: problem %+v, error %v", test.guard, problem, err)
		}
		router.OverriddenGuards = []string{test.guard}
		if _, problem, err := router.Prepare(t.Context(), msg, "orders"); problem != nil || err != nil {
			t.Errorf("%s overridden: problem %+v, error %v", test.guard, problem, err)
		}
	}
}

func TestResolveOriginRequiresExactlyOneQueue(t *testing.T) {
	for _, test := range []struct {
		key, expectedQueue string
		expectedCode       ProblemCode
	}{{"order.new", "orders", 0}, {"order.paid", "", ProblemOriginAmbiguous}, {"unbound", "", ProblemOriginUnroutable}} {
		queue, problem, err := newTestRouter(t).ResolveOrigin(t.Context(), message.Failure{Exchange: "events", Key: test.key})
		if err != nil || queue != test.expectedQueue || extractCode(problem) != test.expectedCode {
			t.Errorf("%+v: queue %q, problem %+v, error %v", test, queue, problem, err)
		}
	}
}

func TestCheckExpiryRequiresDeadLetterRouteToAnotherQueue(t *testing.T) {
	for name, test := range map[string]struct {
		deadLetterExchange *string
		key                string
		expectedCode       ProblemCode
	}{
		"no dead-letter exchange":    {nil, "order.paid", ProblemQueueTTL},
		"other queue":                {new("events"), "order.paid", 0},
		"only the same queue":        {new("events"), "order.new", ProblemQueueTTL},
		"alternate exchange":         {new("diverting"), "invoice.paid", 0},
		"exchange cycle":             {new("cycle"), "order.paid", ProblemQueueTTL},
		"default exchange":           {new(""), "billing", 0},
		"default exchange, no queue": {new(""), "deleted", ProblemQueueTTL},
	} {
		destination := &Destination{Name: "orders", Settings: management.Settings{TTL: new(time.Minute), DeadLetterExchange: test.deadLetterExchange}}
		problem, err := newTestRouter(t).CheckExpiry(t.Context(), &message.Message{}, Route{Destination: destination, Key: test.key})
		if err != nil || extractCode(problem) != test.expectedCode {
			t.Errorf("%s: problem %+v, error %v", name, problem, err)
		}
	}
}

func TestHasShortTTLDependsOnConsumption(t *testing.T) {
	for name, test := range map[string]struct {
		ttl      time.Duration
		count    broker.Count
		ackRate  float64
		expected bool
	}{
		"below the minimum":      {time.Minute, broker.Count{Consumers: 1}, 100, true},
		"fast consumers":         {time.Hour, broker.Count{Ready: 1800, Consumers: 1}, 1, false},
		"slow consumers":         {time.Hour, broker.Count{Ready: 1801, Consumers: 1}, 1, true},
		"stalled consumers":      {time.Hour, broker.Count{Ready: 1, Consumers: 1}, 0, true},
		"no consumers":           {time.Hour, broker.Count{}, 0, true},
		"no consumers, long TTL": {minSafeUnconsumedTTL, broker.Count{}, 0, false},
	} {
		destination := &Destination{Count: test.count, Settings: management.Settings{TTL: &test.ttl}}
		destination.Info.Stats.AckSeries.Rate = test.ackRate
		if actual := destination.HasShortTTL(); actual != test.expected {
			t.Errorf("%s: HasShortTTL is %t", name, actual)
		}
	}
}

func TestProblemJSONOmitsCodeAndSubject(t *testing.T) {
	encoded, err := json.Marshal(Problem{Code: ProblemUserID, Subject: "other", Guard: GuardUserID, Text: "text", Count: 2})
	if expected := `{"guard":"drop-user-id","problem":"text","count":2}`; err != nil || string(encoded) != expected {
		t.Errorf("encoded %s, expected %s; error %v", encoded, expected, err)
	}
}
