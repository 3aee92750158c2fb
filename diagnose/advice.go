package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// The conditions of the advised wait commands.
const (
	recoveredCondition   = `state in ["draining", "healthy"]`
	noConsumersCondition = "consumers == 0"
)

// runbooksByCause names the built-in runbook that runs the steps of a cause.
var runbooksByCause = map[Cause]string{
	HungConsumers: "stalled", NoActiveConsumer: "stalled", Poison: "poison", Flood: "surge", DeadLetters: "replay-after-fix",
	TooFewConsumers: "slow", PrefetchTooLow: "slow", Hoarding: "slow",
}

// adviceBuilder appends the next steps for one queue to its verdict.
type adviceBuilder struct {
	verdict      *Verdict
	queue        *Queue
	snapshot     *Snapshot
	restrictions Restrictions
	// connectionFlags select the broker and vhost in a printed command.
	connectionFlags []string
	// requestedCommands has the command line of each step, including the blocked ones.
	requestedCommands []string
	// hasBlockedStep is set if a step cannot run, so that a runbook with that step cannot either.
	hasBlockedStep bool
}

// AddAdvice sets the Advice, Instances and SuggestedPrefetch of verdict, which classifies queue in snapshot.
// If Spillway would refuse a step, its Why names the prerequisite and its Command only waits for the result.
func AddAdvice(verdict *Verdict, queue *Queue, snapshot *Snapshot, options Options) {
	if queue.Consumers != nil {
		verdict.Instances = new(int64(queue.Instances()))
	}
	if verdict.State == Healthy {
		return
	}
	b := &adviceBuilder{verdict: verdict, queue: queue, snapshot: snapshot}
	if options.Flags != nil {
		b.connectionFlags = options.Flags(queue.Vhost)
	}
	if options.Restrictions != nil {
		b.restrictions = options.Restrictions(queue.Name)
	}
	for _, cause := range append([]Cause{verdict.Cause}, verdict.OtherCauses...) {
		if addSteps := stepsByCause[cause]; addSteps != nil {
			addSteps(b)
		}
	}
	b.addStateSteps()
	runbook := runbooksByCause[verdict.Cause]
	if runbook != "" && !b.hasBlockedStep {
		b.addStep("Or run these steps with the runbook, which asks before each change."+b.describeRequiredReason(),
			BuildArgv("runbook run", []string{runbook}, "--set", "queue="+queue.Name))
	}
}

func (b *adviceBuilder) buildQueueArgv(command string, flags ...string) []string {
	return BuildArgv(command, []string{b.queue.Name}, flags...)
}

// markRequested records argv, and reports whether it is new. Two causes may request the same command.
func (b *adviceBuilder) markRequested(argv []string) bool {
	line := text.ShellJoin(argv...)
	isNew := !slices.Contains(b.requestedCommands, line)
	b.requestedCommands = append(b.requestedCommands, line)
	return isNew
}

func (b *adviceBuilder) appendAdvice(why string, argv []string) {
	b.verdict.Advice = append(b.verdict.Advice, Advice{Why: why, Command: FormatCommandLine(argv, b.connectionFlags), Argv: argv})
}

// addStep adds a command that no guard refuses.
func (b *adviceBuilder) addStep(why string, argv []string) {
	if b.markRequested(argv) {
		b.appendAdvice(why, argv)
	}
}

// addManualStep adds a step that is taken outside Spillway. Its command returns when condition is true.
func (b *adviceBuilder) addManualStep(why, condition string) {
	b.appendAdvice(why, b.buildQueueArgv("wait", "--until", condition))
}

// addGuardedStep adds argv if obstacle is "". Otherwise it adds a manual step that states obstacle.
func (b *adviceBuilder) addGuardedStep(why string, argv []string, obstacle string) {
	if obstacle == "" {
		b.addStep(why, argv)
		return
	}
	b.hasBlockedStep = true
	if !b.markRequested(argv) {
		return
	}
	condition := recoveredCondition
	if b.verdict.State == Parked {
		condition = "ready == 0"
	}
	b.addManualStep(fmt.Sprintf("%s `%s` would be refused: %s.", why, FormatCommandLine(argv, nil), obstacle), condition)
}

// addAction is addGuardedStep for a command that changes the broker, to which the context's protections apply.
func (b *adviceBuilder) addAction(why string, argv []string, obstacle string) {
	if obstacle == "" && b.restrictions.IsReadOnly {
		obstacle = "the context is read-only; select a writable one with --context first"
	}
	if obstacle == "" {
		why += b.describeRequiredReason()
	}
	b.addGuardedStep(why, argv, obstacle)
}

func (b *adviceBuilder) describeRequiredReason() string {
	if b.restrictions.RequiresReason {
		return " Add --reason, which this context requires."
	}
	return ""
}

// BuildArgv builds a command from its words, its arguments and its flags. If an argument starts with "-", the arguments go last, after "--".
func BuildArgv(command string, args []string, flags ...string) []string {
	words := strings.Fields(command)
	if slices.ContainsFunc(args, func(a string) bool { return strings.HasPrefix(a, "-") }) {
		return slices.Concat(words, flags, []string{"--"}, args)
	}
	return slices.Concat(words, args, flags)
}

// FormatCommandLine returns argv as a shell command line, with the flags that select the broker.
func FormatCommandLine(argv, flags []string) string {
	flagIndex := slices.Index(argv, "--")
	if flagIndex < 0 {
		flagIndex = len(argv)
	}
	return text.ShellJoin(slices.Concat([]string{"spillway"}, argv[:flagIndex], flags, argv[flagIndex:])...)
}

// Instances returns the number of connections that consume the queue. Each counts as one instance of the application.
func (q *Queue) Instances() int {
	seen := map[string]bool{}
	for i, c := range q.ConsumerDetails {
		if c.Connection == "" {
			c.Connection = strconv.Itoa(i)
		}
		seen[c.Connection] = true
	}
	if len(seen) == 0 {
		return int(toFloat(q.Consumers))
	}
	return len(seen)
}
