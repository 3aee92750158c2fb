package action

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	planFormat  = "spillway-plan"
	planVersion = 1
	// maxPlanBytes limits the memory that a wrong or damaged file can use.
	maxPlanBytes = 16 << 20
)

type savedPlan struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	ID      string    `json:"id,omitempty"` // random; absent from the files of the first release
	SavedBy string    `json:"saved_by"`
	SavedAt time.Time `json:"saved_at"`
	Plan    *Plan     `json:"plan"`
}

// Save writes the plan to path, for approval and a later --plan.
func (p *Plan) Save(path string, author audit.Identity) error {
	f, err := disk.Create(path)
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(f)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(savedPlan{planFormat, planVersion, audit.NewID(), author.Name(), time.Now().UTC().Truncate(time.Second), p})
	return errors.Join(err, f.Close())
}

// LoadPlan reads a plan that was saved for approval.
func LoadPlan(path string) (*Plan, error) {
	f, err := disk.Open("plan", path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var saved savedPlan
	err = json.NewDecoder(io.LimitReader(text.NewUTF8Reader(f), maxPlanBytes)).Decode(&saved)
	debuglog.IgnoreError("decode the saved plan", err)
	switch {
	case err != nil || saved.Format != planFormat || saved.Plan == nil:
		return nil, fmt.Errorf("%s is not a complete Spillway plan; create one with --dry-run --save-plan", path)
	case saved.Version > planVersion:
		return nil, fmt.Errorf("%s is a plan of version %d, and this release reads version %d; upgrade Spillway", path, saved.Version, planVersion)
	}
	err = saved.setApprovals()
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid plan: %w; create one with --dry-run --save-plan", path, err)
	}
	return saved.Plan, nil
}

// setApprovals sets the Approval of the plan and of each of its steps.
func (s savedPlan) setApprovals() error {
	plans := map[string]*Plan{}
	maps.Copy(plans, s.Plan.Steps)
	plans[""] = s.Plan
	for step, plan := range plans {
		if plan == nil {
			continue
		}
		if plan.Messages != nil && *plan.Messages < 0 {
			return fmt.Errorf("messages is %d, and must not be negative", *plan.Messages)
		}
		plan.Approval = &PlanApproval{ID: s.computeApprovalID(step), Messages: plan.Messages, loadID: audit.NewID()}
	}
	return nil
}

// computeApprovalID hashes decoded values, so a renamed or reformatted copy of the file has the same ID.
// The list of values is part of the format: changing it would reset the usage of every existing plan.
func (s savedPlan) computeApprovalID(step string) string {
	p := s.Plan
	values, err := json.Marshal([]any{s.ID, s.SavedBy, s.SavedAt.Unix(), p.Action, p.Cluster, p.Vhost, p.Queue, p.Request, p.Digest, step})
	debuglog.IgnoreError("encode the approval ID", err)
	return fmt.Sprintf("%.10x", sha256.Sum256(values))
}

// HasDestination reports whether the plan names a destination.
func (p *Plan) HasDestination(queue string) bool {
	return slices.ContainsFunc(p.To, func(t Target) bool { return t.Queue == queue })
}

// checkSavedPlanScope refuses a job whose cluster, vhost or queue differs from its saved plan.
func (j *Job) checkSavedPlanScope() {
	plan, saved := j.Plan, j.SavedPlan
	if saved == nil {
		return
	}
	isOtherCluster := saved.Cluster != plan.Cluster || saved.ClusterID != "" && plan.ClusterID != "" && saved.ClusterID != plan.ClusterID
	plan.CheckGuard(GuardSavedPlan, isOtherCluster, "the plan is for cluster %s at %s, not for this cluster; connect to that cluster", saved.Cluster, saved.Host)
	plan.CheckGuard(GuardSavedPlan, saved.Vhost != plan.Vhost, "the plan is for vhost %s, not %s; add --vhost", saved.Vhost, plan.Vhost)
	plan.CheckGuard(GuardSavedPlan, saved.Queue != plan.Queue, "the plan is for queue %s, not %s; save a new plan", saved.Queue, plan.Queue)
}
