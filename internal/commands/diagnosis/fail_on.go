package diagnosis

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// failOnList is the value of --fail-on: states, causes and finding codes. A nil list selects the defaults.
type failOnList []string

func validateFailOnItem(item string) error {
	names := slices.Concat(convertToStrings(diagnose.States), convertToStrings(diagnose.Causes), convertToStrings(diagnose.FindingCodes), []string{"none"})
	if item == "" || slices.Contains(names, item) {
		return nil
	}
	return fmt.Errorf("%q is not a state %v, a cause, a finding code or none; %s", item, diagnose.States, text.SuggestName(item, names, "see docs/diagnosis.md"))
}

func convertToStrings[T ~string](values []T) (converted []string) {
	for _, value := range values {
		converted = append(converted, string(value))
	}
	return converted
}

// matchesVerdict reports whether the list has the state, the cause or one of the other causes of verdict.
func (l failOnList) matchesVerdict(verdict *diagnose.Verdict) bool {
	if l == nil {
		return verdict.State.IsIncident() || verdict.State == diagnose.Unknown
	}
	hasCause := func(cause diagnose.Cause) bool { return cause != "" && slices.Contains(l, string(cause)) }
	return slices.Contains(l, string(verdict.State)) || hasCause(verdict.Cause) || slices.ContainsFunc(verdict.OtherCauses, hasCause)
}

func (l failOnList) matchesFinding(finding diagnose.Finding) bool {
	if l == nil {
		return finding.FailsByDefault
	}
	return slices.Contains(l, string(finding.Code))
}
