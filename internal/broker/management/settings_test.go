package management

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// startFakeAPI serves the JSON string stored in replies under each path below /api/, and 500 for any other path.
func startFakeAPI(t *testing.T, replies *sync.Map) *Client {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, found := replies.Load(strings.TrimPrefix(r.URL.Path, "/api/"))
		if !found {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		_, _ = fmt.Fprint(w, reply)
	}))
	t.Cleanup(server.Close)
	address, err := endpoint.ParseAddress([]string{"amqp://127.0.0.1/v"}, []string{server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return NewClient(address)
}

func formatPolicy(priority int, definition string) string {
	return fmt.Sprintf(`{"vhost":"v","name":"p","pattern":".*","apply-to":"all","priority":%d,"definition":{%s}}`, priority, definition)
}

func formatList(elements ...string) string { return "[" + strings.Join(elements, ",") + "]" }

func fetchPolicySet(t *testing.T, version string, policies, operatorPolicies []string) PolicySet {
	t.Helper()
	var replies sync.Map
	replies.Store("overview", fmt.Sprintf(`{"rabbitmq_version":%q}`, version))
	replies.Store("policies", formatList(policies...))
	replies.Store("operator-policies", formatList(operatorPolicies...))
	policySet, err := startFakeAPI(t, &replies).FetchPolicySet(t.Context(), "v")
	if err != nil {
		t.Fatal(err)
	}
	return policySet
}

func TestResolveSettingsMatchesBrokerPrecedence(t *testing.T) {
	newLimit := func(n int64) *int64 { return &n }
	// rankPolicies gives each definition a higher priority than the one before it.
	rankPolicies := func(definitions ...string) (policies []string) {
		for priority, definition := range definitions {
			policies = append(policies, formatPolicy(priority, definition))
		}
		return policies
	}
	const delayedRetry = `"delayed-retry-type":"all","delayed-retry-min":60000`
	for _, test := range []struct {
		name, version, queueType, arguments, effective string
		policies, operator                             []string
		expected                                       Settings
	}{
		{name: "classic queue skips a delivery-limit policy", version: "4.2.5", queueType: "classic",
			policies: rankPolicies(`"max-length":100`, `"delivery-limit":10`), expected: Settings{MaxLength: newLimit(100)}},
		{name: "quorum queue skips an ha-mode policy", version: "3.13.7", queueType: "quorum",
			policies: rankPolicies(`"delivery-limit":3`, `"ha-mode":"all"`), expected: Settings{DeliveryLimit: newLimit(3)}},
		{name: "operator policy is skipped", version: "4.4.2", queueType: "classic",
			operator: rankPolicies(`"max-length":7`, `"max-length":900,"target-group-size":3`), expected: Settings{MaxLength: newLimit(7)}},
		{name: "skipped policy gives no dead-letter route", version: "4.4.2", queueType: "classic", arguments: `"x-message-ttl":1000`,
			policies: rankPolicies(`"dead-letter-exchange":"dlx","dead-letter-strategy":"at-least-once"`), expected: Settings{TTL: new(time.Second)}},
		{name: "key is supported in an earlier patch release", version: "3.12.6", queueType: "classic",
			policies: rankPolicies(`"max-length":5,"max-in-memory-length":1`), expected: Settings{MaxLength: newLimit(5)}},
		{name: "key is unsupported in a later patch release", version: "3.12.7", queueType: "classic",
			policies: rankPolicies(`"max-length":5,"max-in-memory-length":1`)},
		{name: "key becomes supported", version: "4.0.0", queueType: "classic",
			policies: rankPolicies(`"max-length":5,"queue-leader-locator":"balanced"`), expected: Settings{MaxLength: newLimit(5)}},
		{name: "overflow argument wins on a classic queue", version: "4.2.5", queueType: "classic", arguments: `"x-overflow":"reject-publish"`,
			policies: rankPolicies(`"overflow":"drop-head"`), expected: Settings{RejectsPublish: true}},
		{name: "overflow policy wins on a quorum queue", version: "3.13.7", queueType: "quorum", arguments: `"x-overflow":"reject-publish"`,
			policies: rankPolicies(`"overflow":"drop-head"`)},
		{name: "operator overflow wins", version: "3.13.7", queueType: "quorum",
			policies: rankPolicies(`"overflow":"reject-publish"`), operator: rankPolicies(`"overflow":"drop-head"`)},
		{name: "reject-publish-dlx drops on a quorum queue", version: "3.13.7", queueType: "quorum", arguments: `"x-overflow":"reject-publish-dlx"`},
		{name: "tie gives the worst case", version: "4.2.5", queueType: "classic",
			policies: []string{formatPolicy(1, `"max-length":9,"overflow":"reject-publish","dead-letter-exchange":"dlx"`), formatPolicy(1, `"max-length":50`)},
			expected: Settings{MaxLength: newLimit(9)}},
		{name: "tie keeps the default delivery limit", version: "4.2.5", queueType: "quorum",
			policies: []string{formatPolicy(1, `"delivery-limit":-1`), formatPolicy(1, `"consumer-timeout":60000`)},
			expected: Settings{DeliveryLimit: newLimit(20), HasPriorities: true}},
		{name: "stricter effective policy wins", version: "4.2.5", queueType: "classic", effective: `"max-length":3`,
			policies: rankPolicies(`"max-length":50,"dead-letter-exchange":"dlx"`), expected: Settings{MaxLength: newLimit(3)}},
		{name: "stale effective policy hides no limit", version: "4.2.5", queueType: "classic", effective: `"dead-letter-exchange":"dlx"`,
			policies: rankPolicies(`"max-length":50,"dead-letter-exchange":"dlx"`), expected: Settings{MaxLength: newLimit(50), DeadLetterExchange: new("dlx")}},
		{name: "unlimited argument does not override a delivery limit", version: "4.2.5", queueType: "quorum", arguments: `"x-delivery-limit":-1`,
			policies: rankPolicies(`"delivery-limit":50`), expected: Settings{DeliveryLimit: newLimit(50), HasPriorities: true}},
		{name: "negative delivery limit drops before 4.0", version: "3.13.7", queueType: "quorum", arguments: `"x-delivery-limit":-1`,
			expected: Settings{DeliveryLimit: newLimit(0)}},
		{name: "delayed retry policy wins over the type argument", version: "4.3.0-rc.1", queueType: "quorum", arguments: `"x-delayed-retry-type":"disabled"`,
			policies: rankPolicies(delayedRetry), expected: Settings{DeliveryLimit: newLimit(20), DelayedRetry: true, HasPriorities: true, DefaultPriority: 4}},
		{name: "type returned does not delay on channel close", version: "4.4.2", queueType: "quorum",
			arguments: `"x-delayed-retry-type":"returned","x-delayed-retry-min":1000`,
			expected:  Settings{DeliveryLimit: newLimit(20), HasPriorities: true, DefaultPriority: 4}},
		{name: "classic queue has no delayed retry", version: "4.4.2", queueType: "classic", arguments: `"x-max-priority":5`,
			policies: rankPolicies(delayedRetry), expected: Settings{HasPriorities: true}},
		{name: "newer broker may skip a policy", version: "5.0.0", queueType: "quorum", arguments: `"x-acquired-limit":2,"x-max-age-ms":1,"x-team":"a"`,
			policies: rankPolicies(`"max-length":100`, `"dead-letter-exchange":"dlx","queue-version":2`),
			expected: Settings{MaxLength: newLimit(100), DeliveryLimit: newLimit(2), HasPriorities: true, DefaultPriority: 4,
				UnknownKeys: []string{"x-max-age-ms"}}},
		{name: "only keys that could drop messages are unknown", version: "4.4.2", queueType: "classic",
			arguments: `"x-message-deduplication":true,"x-spillway-id":"1","x-ha-policy":"all","x-max-retries":3,"owner":{"team":"a"}`,
			policies:  rankPolicies(`"federation-upstream-set":"all","sample-rate":2`),
			expected:  Settings{UnknownKeys: []string{"sample-rate", "x-message-deduplication"}}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var q Queue
			reply := fmt.Appendf(nil, `{"name":"q","vhost":"v","type":%q,"arguments":{%s},"effective_policy_definition":{%s}}`,
				test.queueType, test.arguments, test.effective)
			if err := json.Unmarshal(reply, &q); err != nil {
				t.Fatal(err)
			}
			actual := fetchPolicySet(t, test.version, test.policies, test.operator).ResolveSettings(q)
			if diff := cmp.Diff(test.expected, actual, cmpopts.IgnoreFields(Settings{}, "ConsumerTimeout")); diff != "" {
				t.Errorf("settings (-expected +actual):\n%s", diff)
			}
		})
	}
}

func TestHoldingQueueArgumentsDisableDeliveryLimitAndDelayedRetry(t *testing.T) {
	for _, version := range []string{"3.13.7", "4.2.5", "4.4.2"} {
		policySet := fetchPolicySet(t, version, []string{formatPolicy(0, `"delayed-retry-type":"all","delayed-retry-min":60000`)}, nil)
		arguments := Definition{"x-max-length": int32(5)}
		maps.Copy(arguments, policySet.HoldingQueueArguments("quorum"))
		settings := policySet.ResolveSettings(Queue{Name: "q", Vhost: "v", Type: "quorum", Arguments: arguments})
		if settings.DeliveryLimit != nil || settings.DelayedRetry || !settings.RejectsPublish || !cmp.Equal(settings.MaxLength, new(int64(5))) {
			t.Errorf("%s: arguments %v give %+v", version, arguments, settings)
		}
	}
}

func TestRefreshPoliciesReadsOnlyPoliciesAndKeepsPolicySetOnError(t *testing.T) {
	var replies sync.Map
	replies.Store("policies", "[]")
	replies.Store("operator-policies", formatList(formatPolicy(0, `"max-length":10`)))
	client := startFakeAPI(t, &replies)
	policySet := PolicySet{Overview: Overview{Version: "4.4.2"}}
	for _, expectError := range []bool{false, true} {
		var err error
		policySet, err = client.RefreshPolicies(t.Context(), policySet, "v")
		maxLength := policySet.ResolveSettings(Queue{Name: "q", Vhost: "v", Type: "classic"}).MaxLength
		if (err != nil) != expectError || !policySet.IsAtLeast(4, 4) || !cmp.Equal(maxLength, new(int64(10))) {
			t.Fatalf("expected error %t and max-length 10, got error %v and rules %+v", expectError, err, policySet)
		}
		replies.Delete("operator-policies")
	}
}
