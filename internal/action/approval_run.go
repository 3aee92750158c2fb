package action

// BindToRun returns a copy of a saved runbook plan that claims its `run` steps under runID.
// A resumed run has the same runID, so it keeps its own claim, and is refused if another run holds the claim.
func (p *Plan) BindToRun(runID string) *Plan {
	if p == nil || p.Approval == nil {
		return p
	}
	plan, approval := *p, *p.Approval
	approval.loadID = runID
	plan.Approval = &approval
	return &plan
}
