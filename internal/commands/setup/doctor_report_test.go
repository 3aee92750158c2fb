package setup

import (
	"slices"
	"testing"
)

func TestEvaluateRequirementsListsOnlyFailedChecks(t *testing.T) {
	groups := evaluateRequirements([]Check{{Name: "api", OK: true}, {Name: "amqp"}}, false)
	if !groups[0].Works {
		t.Errorf("%+v requires only the API, expected it to be available", groups[0])
	}
	for _, group := range groups[1:] {
		if group.Works || !slices.Equal(group.Lacks, []string{"amqp"}) {
			t.Errorf("%+v, expected it to be unavailable with the failed check amqp", group)
		}
	}
}
