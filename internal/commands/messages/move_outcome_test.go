package messages

import (
	"errors"
	"reflect"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/move"
)

func TestReconcileOutcomeRequiresVerifiedSource(t *testing.T) {
	for name, test := range map[string]struct {
		isSourceVerified bool
		moveErr          error
		expected         *bool
	}{
		"verified":         {true, nil, new(true)},
		"not verified":     {false, nil, nil},
		"messages missing": {false, move.ErrMessagesMissing, new(false)},
	} {
		var outcome action.Outcome
		err := reconcileOutcome(t.Context(), nil, move.Result{IsSourceVerified: test.isSourceVerified}, test.moveErr, &outcome)
		if !errors.Is(err, test.moveErr) || !reflect.DeepEqual(outcome.Reconciled, test.expected) {
			t.Errorf("%s: Reconciled is %v, error %v", name, outcome.Reconciled, err)
		}
	}
}
