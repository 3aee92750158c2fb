package broker_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func putPolicy(vhost *brokertest.Vhost, endpoint, pattern string, priority int, definition string) {
	vhost.PutResource(fmt.Sprintf("%s/%s/%s-%d", endpoint, vhost.Vhost, pattern, priority),
		fmt.Sprintf(`{"pattern":%q,"apply-to":"all","priority":%d,"definition":{%s}}`, pattern, priority, definition))
}

func TestComputedSettingsEqualTheEffectivePolicy(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	client := vhost.Client()
	// Each of these keys is in a policy that outranks a fallback policy, and that a queue type may skip.
	keys := []string{`"delivery-limit":10`, `"queue-mode":"lazy"`, `"dead-letter-strategy":"at-most-once"`, `"max-in-memory-length":5`,
		`"queue-leader-locator":"balanced"`, `"max-age":"1D"`, `"target-group-size":1`, `"queue-version":2`}
	putPolicy(vhost, "policies", "case", 0, `"max-length":100`)
	putPolicy(vhost, "operator-policies", "case", 0, `"max-length-bytes":5000`)
	putPolicy(vhost, "operator-policies", "case", 1, `"max-length-bytes":9000,"delivery-limit":15`)
	var names []string
	for i, key := range keys {
		pattern := fmt.Sprint("case", i)
		putPolicy(vhost, "policies", pattern, 5, `"max-length":200,"dead-letter-exchange":"dlx",`+key)
		for _, queueType := range brokertest.QueueTypes {
			names = append(names, pattern+queueType)
			vhost.DeclareQueue(pattern+queueType, queueType)
		}
	}
	policySet, err := client.FetchPolicySet(t.Context(), vhost.Vhost)
	brokertest.RequireNoError(t, err)
	for _, name := range names {
		var q management.Queue
		brokertest.WaitUntil(t, "the effective policy of "+name, func() bool {
			q, err = client.FetchQueue(t.Context(), name)
			return err == nil && len(q.EffectivePolicy) > 0
		})
		// With the effective policy as its arguments and no policies, a queue has the settings that the broker reports.
		reported := management.Queue{Type: q.Type, Arguments: management.Definition{}}
		for key, value := range q.EffectivePolicy {
			reported.Arguments["x-"+key] = value
		}
		q.EffectivePolicy = nil
		if diff := cmp.Diff(management.PolicySet{Overview: policySet.Overview}.ResolveSettings(reported), policySet.ResolveSettings(q)); diff != "" {
			t.Errorf("%s (-reported +computed):\n%s", name, diff)
		}
	}
}

func TestBrokerAcceptsHoldingQueueArguments(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	policySet, err := vhost.Client().FetchPolicySet(t.Context(), vhost.Vhost)
	brokertest.RequireNoError(t, err)
	if policySet.IsAtLeast(4, 3) {
		putPolicy(vhost, "policies", "quorum", 0, `"delayed-retry-type":"all","delayed-retry-min":600000`)
	}
	for _, queueType := range brokertest.QueueTypes {
		vhost.DeclareQueue(queueType, queueType, policySet.HoldingQueueArguments(queueType))
		vhost.PublishNumbered(queueType, 1)
		for range 25 { // more returns than the default delivery limit
			vhost.ConsumeN(queueType, 1, func(amqp.Delivery) error { return nil })
		}
		vhost.WaitForReadyCount(queueType, 1)
	}
}

func TestAlternateExchangeComesFromArgumentOrPolicy(t *testing.T) {
	vhost := brokertest.NewVhost(t)
	putPolicy(vhost, "policies", "policy", 0, `"alternate-exchange":"from-policy"`)
	policySet, err := vhost.Client().FetchPolicySet(t.Context(), vhost.Vhost)
	brokertest.RequireNoError(t, err)
	for _, test := range []struct {
		name, expected string
		arguments      amqp.Table
	}{
		{name: "none"},
		{name: "policy", expected: "from-policy"},
		{name: "policy-and-argument", expected: "from-argument", arguments: amqp.Table{"alternate-exchange": "from-argument"}},
	} {
		brokertest.RequireNoError(t, vhost.Channel().ExchangeDeclare(test.name, "direct", true, false, false, false, test.arguments))
		exchange, err := vhost.Client().FetchExchange(t.Context(), test.name)
		brokertest.RequireNoError(t, err)
		if actual := policySet.AlternateExchange(exchange); actual != test.expected || policySet.HasAlternateExchange(exchange) != (test.expected != "") {
			t.Errorf("exchange %q: expected alternate exchange %q, got %q", test.name, test.expected, actual)
		}
	}
}
