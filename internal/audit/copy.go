package audit

import (
	"encoding/json"
	"slices"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

func (r *Record) isArchiveIntent() bool { return r.Type == Intent && r.Action == "archive" }

// isCopyIntent reports whether r is the intent of an archive without --remove. r must be decoded with its Detail.
func (r *Record) isCopyIntent() bool {
	if !r.isArchiveIntent() || r.Detail == nil {
		return false
	}
	var plan struct {
		Request map[string][]string `json:"request"`
	}
	err := json.Unmarshal(r.Detail.Plan, &plan)
	debuglog.IgnoreError("decode stored archive plan", err)
	return err == nil && !slices.Contains(plan.Request["remove"], "true")
}
