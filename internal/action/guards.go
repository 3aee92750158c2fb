package action

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// The guard names. --allow accepts those of the first group.
const (
	GuardNoConsumers          = "no-consumers"
	GuardNoLock               = "no-lock"
	GuardLiveConsumers        = "live-consumers"
	GuardReplayLoop           = "replay-loop"
	GuardBounces              = "bounces"
	GuardShortTTL             = routing.GuardShortTTL
	GuardUnknownSetting       = "unknown-setting"
	GuardTemporaryDestination = "temporary-destination"
	GuardRejectingDestination = "rejecting-destination"
	GuardScaleStep            = "scale-step"
	GuardScaleFutile          = "scale-futile"
	GuardNotStuck             = "not-stuck"

	GuardReadOnly        = "read-only"
	GuardReason          = "reason"
	GuardApproval        = "approval"
	GuardSavedPlan       = "saved-plan"
	GuardSameCluster     = "same-cluster"
	GuardLocked          = "locked"
	GuardAlarm           = "alarm"
	GuardSource          = "source"
	GuardDestination     = "destination"
	GuardFullDestination = "full-destination"
	GuardBudget          = "budget"
	GuardRewrite         = "rewrite"
	GuardDriver          = "driver"
	GuardUnconfirmed     = "confirmation"
)

// Guard describes one guard.
type Guard struct {
	Name          string
	IsOverridable bool
	Description   string
}

// Guards lists every guard. docs/actions.md has a row with the same Refuses text for each.
var Guards = []Guard{
	{GuardNoConsumers, true, "`replay`, `restore` or `undo` to a queue that has no consumers. `forward` only adds a note."},
	{routing.GuardUserID, true, "A message with another user's `user_id`. If overridden, the value moves to the header `x-spillway-user-id`."},
	{routing.GuardRoutingKey, true, "A move without the configure permission to keep routing keys. If overridden, the key becomes the queue's name."},
	{GuardNoLock, true, "An action that cannot declare its lock queue, because of the configure permission or `max-queues`."},
	{GuardLiveConsumers, true, "`forward --key` from a queue that still has consumers, which would break the message order for each key."},
	{GuardReplayLoop, true, "A message that has been replayed five times already."},
	{GuardBounces, true, "Continuing a replay whose messages fail again."},
	{GuardShortTTL, true, "Messages that may expire, by the queue's TTL or their own, in a destination that has no dead-letter route."},
	{GuardUnknownSetting, true, "A destination with an argument or a policy key that Spillway does not know, and that could drop messages."},
	{routing.GuardAMQP10, true, "Messages published over AMQP 1.0 that a move over AMQP 0-9-1 would change."},
	{GuardTemporaryDestination, true, "A destination that the broker may delete: auto-delete, exclusive, `x-expires`, or not durable while the source is."},
	{GuardRejectingDestination, true, "A destination whose consumers reject every message, and that has no dead-letter exchange."},
	{GuardScaleStep, true, "`scale` to more than twice the instances, or to zero."},
	{GuardScaleFutile, true, "`scale` up where more consumers cannot help: a single active consumer, failing messages, a downstream at its `budget`."},
	{GuardNotStuck, true, "`kick` on a queue that is not stalled by hung consumers."},
	{GuardReadOnly, false, "Any action in a `read_only` context."},
	{GuardReason, false, "An action without `--reason` in a `require_reason` context."},
	{GuardApproval, false, "`--yes` without `--approved-by` in a `protected` context, and approving one's own action anywhere."},
	{GuardSavedPlan, false, "Anything that differs from the plan given with `--plan`."},
	{GuardSameCluster, false, "An AMQP address and a management address that reach different clusters."},
	{GuardLocked, false, "A queue that another action has locked."},
	{GuardAlarm, false, "Publishing to a broker that has a memory or disk alarm."},
	{GuardSource, false, "A source that is a stream, or that delivers only to another client. Also a scan of a queue with delayed retry."},
	{GuardDestination, false, "A destination that does not exist or is the source, and a move in which no message can be routed."},
	{GuardFullDestination, false, "More messages than fit under a destination's `max-length` or `max-length-bytes`."},
	{GuardBudget, false, "A destination whose live traffic already uses its whole budget."},
	{GuardRewrite, false, "A scan of messages that have used half of their delivery limit, and any read of such a queue by a user who cannot republish."},
	{GuardDriver, false, "`prefetch`, `scale`, `kick` or `--engine shovel` when no available mechanism can apply it."},
	{GuardUnconfirmed, false, "An action that was declined, or that has neither a terminal nor `--yes`."},
}

// ValidateOverridableGuard returns an error unless --allow accepts name.
func ValidateOverridableGuard(name string) error {
	var names []string
	for _, guard := range Guards {
		switch {
		case guard.Name == name && !guard.IsOverridable:
			return fmt.Errorf("guard %s cannot be overridden; remove it from --allow", name)
		case guard.IsOverridable:
			names = append(names, guard.Name)
		}
	}
	if !slices.Contains(names, name) {
		return fmt.Errorf("no guard is named %q; %s", name, text.SuggestName(name, names, ""))
	}
	return nil
}
