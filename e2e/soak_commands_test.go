package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
)

// soakRun runs the commands of one case and accumulates what they report.
type soakRun struct {
	*soakVhost
	statistics *soakStatistics

	duplicateBound int
	// isUnbounded is set by a kill, and by a scan that warns of duplicates, since neither reports a count.
	isUnbounded bool
	// archivedIDs are the messages whose only copy may be in the archive, because it was not fully restored.
	archivedIDs []int
	// workMaxLength is the limit that a policy fault set, or 0.
	workMaxLength int
}

func (r *soakRun) runCommands() {
	second := r.startSecondCommand()
	move := func(args ...string) []string {
		rate := "unlimited"
		if r.drawn.Rate > 0 {
			rate = fmt.Sprint(r.drawn.Rate)
		}
		return buildSoakAction(append(args, "--rate", rate)...)
	}
	switch r.drawn.Command {
	case "forward":
		r.runStep(true, move("forward", "source", "--to", "work"))
	case "where":
		r.runStep(true, move("forward", "source", "--to", "work", "--where", `headers.tenant != "t1"`))
	case "replay":
		r.runStep(true, move("replay", "source", allowNoConsumers))
	case "republish":
		r.runStep(true, move("republish", "source"))
	case "inspect":
		r.runStep(true, []string{"inspect", "source"})
	case "peek":
		r.runStep(true, []string{"peek", "source", "--limit", "30"})
	case "dry run":
		r.runStep(true, []string{"forward", "source", "--to", "work", "--dry-run", "--where", "body.n >= 0"})
	case "park+undo":
		r.runStep(r.drawn.FaultStep == 0, move("forward", "source", "--park"))
		for _, queue := range r.listHoldingQueues() {
			r.runStep(r.drawn.FaultStep == 1, move("undo", strings.TrimPrefix(queue, "spillway.park.source."), allowNoConsumers))
		}
	case "archive+restore":
		r.runStep(r.drawn.FaultStep == 0, move("archive", "source", "--file", "source.jsonl", "--remove"))
		r.archivedIDs = r.readArchivedIDs("source.jsonl")
		if r.isArchiveRestorable() && r.runStep(r.drawn.FaultStep == 1, move("restore", "source.jsonl", "--to", "work", allowNoConsumers)) == 0 {
			r.archivedIDs = nil
		}
	default:
		r.T.Fatalf("unknown command %q", r.drawn.Command)
	}
	if second != nil {
		r.recordExit("second "+second.Args[1], second.assertExitCode(0, 4, 5))
	}
}

// buildSoakAction adds the flags of an unattended action. The timeout ends a move that waits for capacity.
func buildSoakAction(args ...string) []string {
	return slices.Concat(args, []string{"--yes", "-o", "json", "--timeout", "8s"})
}

// isArchiveRestorable reports whether the archive has messages and no partial last line, which a kill can leave.
func (r *soakRun) isArchiveRestorable() bool {
	return len(r.archivedIDs) > 0 && strings.HasSuffix(r.readFile("source.jsonl"), "\n")
}

func (r *soakRun) startSecondCommand() *process {
	commands := map[string][]string{
		"forward to work":     buildSoakAction("forward", "second", "--to", "work"),
		"forward from source": buildSoakAction("forward", "source", "--to", "second", "--limit", "20"),
		"inspect work":        {"inspect", "work"},
		"inspect source":      {"inspect", "source"},
	}
	args, found := commands[r.drawn.SecondCommand]
	if !found {
		return nil
	}
	return r.newClientOnOtherHost("ben").startCLI(args...)
}

// runStep runs one command, with the drawn fault if withFault is set, and returns its exit code.
func (r *soakRun) runStep(withFault bool, args []string) int {
	name := args[0]
	if slices.Contains(args, "--dry-run") {
		name = "dry run"
	}
	if !withFault || r.drawn.Fault == faultNone {
		return r.recordExit(name, r.startCLI(args...).assertExitCode(0, 4, 5))
	}
	proxied, proxy := r.startBreakpointProxy(breakpoint{bodyNumber: r.drawn.FaultBodyNumber, countDeliveries: true})
	command := proxied.startCLI(args...)
	exitCodes := []int{0, 4, 5}
	if proxy.waitWithFault(command, func() { r.injectFault(command, proxy) }) {
		r.statistics.recordFault(r.drawn.Fault)
		switch r.drawn.Fault {
		case faultKill:
			exitCodes = append(exitCodes, -1)
		case faultInterrupt, faultDisconnect:
			exitCodes = append(exitCodes, 1) // A scan, or an action that has no plan yet, reports an error.
		}
	}
	if !slices.Contains(exitCodes, command.exitCode()) {
		r.T.Errorf("exit code = %d, expected one of %v: %s", command.exitCode(), exitCodes, command)
	}
	return r.recordExit(name, command)
}

// injectFault ignores the error of a signal, because a command can exit while one of its connections is paused.
func (r *soakRun) injectFault(command *process, proxy *breakpointProxy) {
	switch r.drawn.Fault {
	case faultInterrupt:
		_ = command.Process.Signal(syscall.SIGINT)
	case faultKill:
		_ = command.Process.Signal(os.Kill)
	case faultDisconnect:
		proxy.closeConnections()
	case faultPolicy:
		// The initial messages may be unacked by a concurrent inspect, so they are added even if they are also ready.
		r.workMaxLength = r.FetchReadyCount("work") + r.drawn.Work.MessageCount + policyHeadroom
		r.limitWorkQueue(r.workMaxLength)
	case faultUnbind:
		r.removeBindings()
	}
}

// recordExit adds a finished command to the statistics and to the duplicate bound, and returns its exit code.
func (r *soakRun) recordExit(name string, command *process) int {
	r.T.Cleanup(func() {
		if r.T.Failed() {
			r.T.Logf("exit code %d: %s", command.exitCode(), command)
		}
	})
	var result actionResult
	switch {
	case command.exitCode() == -1:
		r.isUnbounded = true
	case slices.Contains(command.Args, "json"):
		result = decodeJSON[actionResult](command)
	case duplicateWarning.MatchString(command.combinedOutput()) && r.drawn.Fault == faultDisconnect:
		r.isUnbounded = true
	}
	r.duplicateBound += result.PossibleDuplicates
	r.statistics.recordCommand(name, command.exitCode(), result.Moved)
	return command.exitCode()
}
