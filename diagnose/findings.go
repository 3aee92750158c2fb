package diagnose

// FindingCode identifies a problem that belongs to no single queue.
type FindingCode string

// The finding codes.
const (
	Unroutable       FindingCode = "unroutable"
	BrokerOverloaded FindingCode = "broker-overloaded"
)

// FindingCodes lists every finding code.
var FindingCodes = []FindingCode{Unroutable, BrokerOverloaded}

// Finding is a problem of a vhost or of the broker.
type Finding struct {
	Code     FindingCode `json:"code"`
	Summary  string      `json:"summary"`
	Evidence []string    `json:"evidence"`
	Advice   []Advice    `json:"advice"`
	// FailsByDefault is set if the finding sets exit code 3 without --fail-on.
	FailsByDefault bool `json:"-"`
}

// DetectFindings returns the findings of snapshot, and never nil. verdicts is the result of classifying the same snapshot.
func DetectFindings(snapshot *Snapshot, verdicts []*Verdict, _ Options) []Finding {
	findings := []Finding{}
	for _, stats := range snapshot.Unroutable {
		if episode, isFound := findDropEpisode(stats); isFound {
			findings = append(findings, describeUnroutable(stats, episode))
		}
	}
	if load := measureBrokerLoad(snapshot, verdicts); load.isOverloaded() {
		findings = append(findings, describeBrokerOverload(load))
	}
	return findings
}
