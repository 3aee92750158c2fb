package setup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxProbedExchanges bounds the probes of topic permissions.
const maxProbedExchanges = 20

// limitDemand is the number of objects that one move may need under a limit.
type limitDemand struct {
	limit brokererr.Limit
	count int
}

var (
	vhostLimitDemands = []limitDemand{{brokererr.VhostQueueLimit, 3}, {brokererr.VhostConnectionLimit, 5}}
	userLimitDemands  = []limitDemand{{brokererr.UserConnectionLimit, 5}, {brokererr.UserChannelLimit, 30}}
)

func (r *doctorRequest) checkPathEncoding(ctx context.Context) {
	err := r.environment.Client.CheckPathEncoding(ctx)
	if err != nil && !errors.Is(err, brokererr.ErrProxy) {
		debuglog.IgnoreError("check for a proxy", err)
		return
	}
	r.recordCheck("reverse-proxy", err == nil, "names that contain a slash reach the API",
		"a proxy decodes %2F, so a vhost or queue whose name contains a slash cannot be addressed", management.ProxyFix)
}

// checkLimits must run before doctor opens its own connection, which the limits count.
func (r *doctorRequest) checkLimits(ctx context.Context) {
	var details, fixes []string
	for _, demands := range [][]limitDemand{vhostLimitDemands, userLimitDemands} {
		shortfalls, fix := r.findLimitShortfalls(ctx, demands)
		if len(shortfalls) > 0 {
			details, fixes = append(details, shortfalls...), append(fixes, fix)
		}
	}
	r.recordCheck("limits", len(details) == 0, "no vhost or user limit is nearly reached", strings.Join(details, "; "), strings.Join(fixes, " && "))
}

// findLimitShortfalls describes each of demands, which have one owner, that its limit does not allow. fix raises those limits and keeps the others.
func (r *doctorRequest) findLimitShortfalls(ctx context.Context, demands []limitDemand) (shortfalls []string, fix string) {
	client := r.environment.Client
	values := map[string]int{}
	for _, demand := range demands {
		usage, err := client.FetchLimitUsage(ctx, demand.limit)
		debuglog.IgnoreError("fetch the usage of "+demand.limit.Name, err)
		if usage == nil {
			continue
		}
		values[usage.Name] = usage.Value
		if usage.UsedCount+demand.count > usage.Value {
			values[usage.Name] = max(usage.Value, usage.UsedCount) + brokererr.LimitHeadroom
			shortfalls = append(shortfalls, fmt.Sprintf("%s uses %d of its %s limit of %d, and a move may need %d more",
				usage.FormatOwner(client.Vhost, client.User()), usage.UsedCount, usage.Name, usage.Value, demand.count))
		}
	}
	return shortfalls, demands[0].limit.FormatSetCommand(client.Vhost, client.User(), values)
}

// checkTopicPermissions publishes probes, so it must not run during an alarm.
func (r *doctorRequest) checkTopicPermissions(ctx context.Context, conn *amqpconn.Conn) {
	client := r.environment.Client
	exchanges, err := client.ListExchanges(ctx)
	debuglog.IgnoreError("list exchanges", err)
	var restricted, fixes []string
	probedCount := 0
	for _, exchange := range exchanges {
		if exchange.Type != "topic" || exchange.Internal || probedCount == maxProbedExchanges {
			continue
		}
		probedCount++
		if conn.RestrictsRoutingKeys(exchange.Name) {
			restricted = append(restricted, exchange.Name)
			fixes = append(fixes, text.ShellJoin("rabbitmqctl", "set_topic_permissions", "-p", client.Vhost, client.User(), exchange.Name, ".*", ".*"))
		}
	}
	r.recordCheck("topics", len(restricted) == 0, "may use every routing key on the "+text.FormatPlural(probedCount, "topic exchange")+" checked",
		"may use only some routing keys on "+text.FormatList(restricted, maxListedQueues)+"; a move sends the others, with their keys, through spillway.to.*",
		strings.Join(fixes, " && ")+"   # only if consumers need the original exchange")
}
