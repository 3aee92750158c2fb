package action

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/routing"
)

func TestManualListsEveryGuard(t *testing.T) {
	page, err := os.ReadFile("../../docs/actions.md")
	requireNoError(t, err)
	for _, guard := range Guards {
		row := "| `" + guard.Name + "` | " + guard.Description + " |"
		if !strings.Contains(string(page), row) {
			t.Errorf("docs/actions.md lacks the row\n%s", row)
		}
	}
}

func TestValidateOverridableGuard(t *testing.T) {
	for name, isValid := range map[string]bool{GuardNoConsumers: true, GuardReadOnly: false, "unknown": false, "": false} {
		if err := ValidateOverridableGuard(name); (err == nil) != isValid {
			t.Errorf("ValidateOverridableGuard(%q) = %v", name, err)
		}
	}
}

func TestDestinationGuards(t *testing.T) {
	type facts = DestinationFacts
	for name, test := range map[string]struct {
		modifyFacts   func(*facts)
		expectedGuard string
	}{
		"idle queue":   {func(*facts) {}, ""},
		"no consumers": {func(d *facts) { d.NeedsConsumers = true }, GuardNoConsumers},
		"consumers":    {func(d *facts) { d.NeedsConsumers, d.Count.Consumers = true, 1 }, ""},
		"auto-delete":  {func(d *facts) { d.Info.AutoDelete = true }, GuardTemporaryDestination},
		"not durable":  {func(d *facts) { d.NeedsDurability = true }, GuardTemporaryDestination},
		"expires":      {func(d *facts) { d.Settings.Expires = new(time.Minute) }, GuardTemporaryDestination},
		"short TTL":    {func(d *facts) { d.Settings.TTL = new(time.Second) }, GuardShortTTL},
		"TTL with DLX": {func(d *facts) { d.Settings.TTL, d.HasDeadLetterRoute = new(time.Second), true }, ""},
		"unknown key":  {func(d *facts) { d.Settings.UnknownKeys = []string{"x-new"} }, GuardUnknownSetting},
		"rejecting":    {func(d *facts) { d.Verdict = &diagnose.Verdict{Cause: diagnose.Rejecting} }, GuardRejectingDestination},
		"no limit":     {func(d *facts) { d.Verdict = &diagnose.Verdict{Cause: diagnose.Poison} }, ""},
		"full":         {func(d *facts) { d.Settings.MaxLength, d.Count.Ready = new(int64(5)), 5 }, GuardFullDestination},
		"overflow":     {func(d *facts) { d.Settings.MaxLength, d.PlannedCount = new(int64(5)), 6 }, GuardFullDestination},
		"exact fit":    {func(d *facts) { d.Settings.MaxLength, d.PlannedCount = new(int64(5)), 5 }, ""},
		"at budget":    {func(d *facts) { d.Budget, d.Info.Stats.PublishSeries.Rate = 10, 10 }, GuardBudget},
		"below budget": {func(d *facts) { d.Budget, d.Info.Stats.PublishSeries.Rate = 10, 9 }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			plan, destination := &Plan{}, facts{Destination: &routing.Destination{Name: "retry"}}
			test.modifyFacts(&destination)
			problem := plan.ValidateDestination(destination)
			assertRefusedBy(t, plan.FirstRefusal(), test.expectedGuard)
			if (problem == nil) != (test.expectedGuard == "") {
				t.Errorf("problem = %+v", problem)
			}
		})
	}
}

func TestScanGuards(t *testing.T) {
	type queue = queuesource.Queue
	for name, test := range map[string]struct {
		modifyQueue   func(*queue)
		expectedGuard string
	}{
		"no delivery limit":  {func(*queue) {}, ""},
		"delayed retry":      {func(q *queue) { q.Settings.DelayedRetry = true }, GuardSource},
		"empty queue":        {func(q *queue) { q.Settings.DelayedRetry, q.Count.Ready = true, 0 }, ""},
		"limit of 1":         {func(q *queue) { q.Settings.DeliveryLimit = new(int64(1)) }, GuardRewrite},
		"half of limit used": {func(q *queue) { q.Settings.DeliveryLimit, q.Marker.DeliveryCount = new(int64(20)), 10 }, GuardRewrite},
		"below half":         {func(q *queue) { q.Settings.DeliveryLimit, q.Marker.DeliveryCount = new(int64(20)), 9 }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			job, _, _ := newTestJob(t, newTestEnvironment(t), Options{})
			source := &queue{}
			source.Count.Ready = 1
			test.modifyQueue(source)
			assertRefusedBy(t, job.CheckScan(source, ScanBeforeMove), test.expectedGuard)
		})
	}
}

func TestPrepareSourceRefusesStream(t *testing.T) {
	job, ctx, _ := newTestJob(t, newTestEnvironment(t), Options{})
	job.Plan.Queue = "events"
	_, err := job.PrepareSource(ctx)
	assertRefusedBy(t, err, GuardSource)
}
