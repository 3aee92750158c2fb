package app

import (
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/config"
)

// NewLimitsLookup returns a function that looks up the role, drain_within and max_wait of a queue in cfg.
func NewLimitsLookup(cfg *config.Config) func(string) diagnose.Limits {
	return func(queue string) diagnose.Limits {
		q := cfg.QueueSettings(queue)
		return diagnose.Limits{DrainWithin: time.Duration(q.DrainWithin), MaxWait: time.Duration(q.MaxWait), Role: diagnose.Role(q.Role)}
	}
}

// newRestrictionsLookup returns a function that looks up the settings of cfg and selected that make an action on a queue refuse.
func newRestrictionsLookup(cfg *config.Config, selected config.Context) func(string) diagnose.Restrictions {
	return func(queue string) diagnose.Restrictions {
		q := cfg.QueueSettings(queue)
		return diagnose.Restrictions{
			IsReadOnly: bool(selected.ReadOnly), RequiresReason: bool(selected.RequireReason), Budget: float64(q.Budget),
			LacksScaleCommand: len(q.ScaleCommand) == 0, LacksPrefetchCommand: len(q.PrefetchCommand) == 0,
		}
	}
}
