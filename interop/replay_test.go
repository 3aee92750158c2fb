//go:build interop && unix

package interop

import (
	"slices"
	"strconv"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	deadLetterQueue = "orders.dlq"
	doneQueue       = "orders.done"
	// deadLetterCount exceeds the canary of a replay.
	deadLetterCount = 30
)

func TestReplayedDeadLettersAreProcessed(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		service service
		where   string
	}{
		{service{name: "celery", interpreter: python, script: "workers/celery_replay_service.py"}, `task == "process_order"`},
		{service{name: "rascal", interpreter: node, script: "workers/rascal_replay_service.js"}, `error_group == "order <n> failed"`},
	} {
		t.Run(test.service.name, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, test.service)
			d.DeclareQueue(deadLetterQueue, "classic")
			d.DeclareQueue(doneQueue, "classic")
			d.setHandlerMode(modeFailing)
			d.startScript("worker")
			d.waitForStartup("a consumer of "+workQueue, func() bool { return d.hasConsumer(workQueue) })
			d.startScript("producer", strconv.Itoa(deadLetterCount))
			d.waitForStartup("the dead letters", func() bool { return d.FetchReadyCount(deadLetterQueue) == deadLetterCount })

			d.setHandlerMode(modeNormal)
			if output, err := d.newSpillwayCommand("replay", deadLetterQueue, "--where", test.where, "--yes").CombinedOutput(); err != nil {
				t.Fatalf("spillway replay: %v\n%s", err, output)
			}
			d.WaitForReadyCount(doneQueue, deadLetterCount)
			processedIDs := slices.Sorted(slices.Values(brokertest.ParseIDs(d.DrainQueue(doneQueue))))
			if !slices.Equal(processedIDs, brokertest.ListIDs(deadLetterCount, nil)) || d.FetchReadyCount(deadLetterQueue) != 0 {
				t.Errorf("processed %v, expected each of %d messages once and an empty %s", processedIDs, deadLetterCount, deadLetterQueue)
			}
		})
	}
}
