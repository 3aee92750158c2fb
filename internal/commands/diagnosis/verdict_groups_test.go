package diagnosis

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

func newStalledVerdicts(names ...string) (verdicts []*diagnose.Verdict) {
	for _, name := range names {
		verdicts = append(verdicts, &diagnose.Verdict{Name: name, State: diagnose.Stalled, Cause: diagnose.NoConsumers, Ready: new(int64(2))})
	}
	return verdicts
}

func TestGroupVerdictsFoldsGeneratedNames(t *testing.T) {
	const queueCount = 300
	for expectedPattern, formatName := range map[string]func(id [32]byte) string{
		"amq.gen-*":            func(id [32]byte) string { return "amq.gen-" + base64.RawURLEncoding.EncodeToString(id[:16]) },
		"events.anonymous.*":   func(id [32]byte) string { return "events.anonymous." + base64.RawURLEncoding.EncodeToString(id[:16]) },
		"celeryev.*":           func(id [32]byte) string { return fmt.Sprintf("celeryev.%x-%x-%x", id[:4], id[4:6], id[6:12]) },
		"*.reply":              func(id [32]byte) string { return fmt.Sprintf("%x-%x.reply", id[:4], id[4:6]) },
		"cache.web-*":          func(id [32]byte) string { return fmt.Sprintf("cache.web-%x-%c", id[:5], 'a'+id[5]%26) },
		"sub_*":                func(id [32]byte) string { return fmt.Sprintf("sub_%c%c%c", 'g'+id[0]%20, 'g'+id[1]%20, 'g'+id[2]%20) },
		`tenant\[*].reminders`: func(id [32]byte) string { return fmt.Sprintf("tenant[%d%d].reminders", id[0], id[1]) },
	} {
		var names []string
		for i := range queueCount {
			names = append(names, formatName(sha256.Sum256(fmt.Append(nil, i))))
			if !text.MatchGlob(expectedPattern, names[i]) {
				t.Fatalf("%s does not match %s", expectedPattern, names[i])
			}
		}
		groups := GroupVerdicts(newStalledVerdicts(names...), nil)
		if len(groups) != 1 || groups[0].Pattern != expectedPattern || *groups[0].BuildRow().Ready != 2*queueCount {
			t.Errorf("%s: %d groups, the first with pattern %q", expectedPattern, len(groups), groups[0].Pattern)
		}
	}
}

func TestGroupVerdictsKeepsDistinctQueuesApart(t *testing.T) {
	numbered := []string{"q-1", "q-2", "q-3", "q-4", "q-5"}
	mixedCauses := newStalledVerdicts(numbered...)
	mixedCauses[2].Cause = diagnose.HungConsumers
	for name, test := range map[string]struct {
		verdicts           []*diagnose.Verdict
		patterns           []string
		expectedGroupCount int
	}{
		"chosen names":    {newStalledVerdicts("shop.orders", "shop.emails", "shop.refunds", "shop.invoices"), nil, 4},
		"version prefix":  {newStalledVerdicts("v2-orders", "v2-emails", "v2-refunds", "v2-invoices"), nil, 4},
		"too few":         {newStalledVerdicts(numbered[:3]...), nil, 3},
		"another cause":   {mixedCauses, nil, 2},
		"named queue":     {newStalledVerdicts(numbered...), []string{"*", "q-1"}, 2},
		"group's pattern": {newStalledVerdicts(numbered...), []string{"q-*"}, 5},
	} {
		if actual := len(GroupVerdicts(test.verdicts, test.patterns)); actual != test.expectedGroupCount {
			t.Errorf("%s: %d groups, expected %d", name, actual, test.expectedGroupCount)
		}
	}
}
