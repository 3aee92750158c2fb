package diagnose

import (
	"fmt"

	"github.com/spillway-mq/spillway/internal/text"
)

func describeStream(f *features) string {
	return fmt.Sprintf("A stream keeps its messages after they are read. It holds %s.", formatDepth(f))
}

func describeHoldingQueue(f *features) string {
	return fmt.Sprintf("A Spillway holding queue, with %s.", formatDepth(f))
}

func describeDelayQueue(f *features) string {
	if f.TTLSeconds == nil {
		return fmt.Sprintf("A delay queue, with %s. Each leaves when its delay ends.", formatDepth(f))
	}
	return fmt.Sprintf("A delay queue, with %s. Each is dead-lettered after %s.", formatDepth(f), text.FormatSeconds(*f.TTLSeconds))
}

func describeDeadLetterSources(f *features) string {
	return formatNames("It receives the dead letters of %s.", f.DeadLettersFrom)
}

func describeDeadLetterRate(f *features) string {
	return fmt.Sprintf("Dead letters are arriving at %s; %s so far.", text.FormatRate(f.recent.in), text.FormatCount(f.getDepth()))
}

func describeDeadLetterCount(f *features) string {
	return fmt.Sprintf("It holds %s, and no more are arriving.", text.FormatPlural(f.getDepth(), "dead letter"))
}
