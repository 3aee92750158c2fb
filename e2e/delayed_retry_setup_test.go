package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// delayedRetryVhost is a vhost in which a policy gives every quorum queue delayed retry.
// Before RabbitMQ 4.3, a proxy adds the version, the policy and the delayed counts to the management API's responses.
type delayedRetryVhost struct {
	*testClient
	isSimulated bool
	// simulatedCounts maps a queue name to its delayed count, as a float64.
	simulatedCounts sync.Map
}

func buildDelayedRetryPolicy() map[string]any {
	const delayMilliseconds = 600_000
	return map[string]any{"name": "retry", "pattern": ".*", "apply-to": "quorum_queues", "priority": 0,
		"definition": map[string]any{"delayed-retry-type": "all", "delayed-retry-min": delayMilliseconds, "delayed-retry-max": delayMilliseconds}}
}

func (u *testClient) isBrokerAtLeast4(minor int) bool {
	u.T.Helper()
	overview, err := u.Client().FetchOverview(u.T.Context())
	brokertest.RequireNoError(u.T, err)
	return overview.IsAtLeast(4, minor)
}

func newDelayedRetryVhost(t *testing.T) *delayedRetryVhost {
	t.Helper()
	u := newTestClient(t)
	if u.isRabbitMQ3() {
		t.Skip("RabbitMQ 3 does not support the queue arguments that Spillway uses on 4.4")
	}
	v := &delayedRetryVhost{testClient: u, isSimulated: !u.isBrokerAtLeast4(3)}
	if v.isSimulated {
		v.testClient = u.startAPIProxy(nil, v.simulateResponse)
		return v
	}
	policy, err := json.Marshal(buildDelayedRetryPolicy())
	brokertest.RequireNoError(t, err)
	u.PutResource("policies/"+u.Vhost.Vhost+"/retry", string(policy))
	return v
}

func (v *delayedRetryVhost) simulateResponse(request *http.Request, body any) any {
	resource, _, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/api/"), "/")
	list, isList := body.([]any)
	switch resource {
	case "overview":
		maps.Copy(body.(map[string]any), map[string]any{"rabbitmq_version": "4.4.2", "product_version": "4.4.2"})
	case "policies":
		policy := buildDelayedRetryPolicy()
		policy["vhost"] = v.Vhost.Vhost
		return append(list, policy)
	case "queues":
		if !isList {
			list = []any{body}
		}
		for _, queue := range list {
			v.simulateQueue(queue.(map[string]any), !request.URL.Query().Has("disable_stats"))
		}
	}
	return body
}

// simulateQueue counts delayed messages in the total, and lists them separately only with the statistics.
func (v *delayedRetryVhost) simulateQueue(queue map[string]any, hasStatistics bool) {
	if queue["type"] != "quorum" {
		return
	}
	stored, _ := v.simulatedCounts.Load(queue["name"])
	delayedCount, _ := stored.(float64)
	totalCount, hasTotal := queue["messages"].(float64)
	if hasTotal {
		queue["messages"] = totalCount + delayedCount
	}
	if hasTotal && hasStatistics {
		queue["messages_delayed"] = delayedCount
		queue["effective_policy_definition"] = buildDelayedRetryPolicy()["definition"]
	}
}

// delayMessages delays the first count messages of queue. The simulation removes them from the broker.
func (v *delayedRetryVhost) delayMessages(queue string, count int) {
	v.T.Helper()
	readyCount := v.FetchReadyCount(queue)
	if v.isSimulated {
		for range count {
			_, _, err := v.Channel().Get(queue, true)
			brokertest.RequireNoError(v.T, err)
		}
		v.simulatedCounts.Store(queue, float64(count))
	} else {
		brokertest.RequireNoError(v.T, v.holdUnacked(queue, count).Close())
	}
	v.WaitForReadyCount(queue, readyCount-count)
}

// requireCounts fails the test unless queue exists with these ready and delayed counts.
func (v *delayedRetryVhost) requireCounts(queue string, readyCount, delayedCount int) {
	v.T.Helper()
	v.WaitForReadyCount(queue, readyCount)
	if v.isSimulated {
		return
	}
	brokertest.WaitUntil(v.T, "the delayed count of "+queue, func() bool {
		info, err := v.Client().FetchQueue(v.T.Context(), queue)
		return err == nil && info.Delayed.Value == int64(delayedCount) && info.Total.Value == int64(readyCount+delayedCount)
	})
}
