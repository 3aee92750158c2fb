package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
)

func TestDebugLogsRequestsAndConnectionsToStderr(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	if stderr := u.runCLI(0, "doctor").stderr.String(); stderr != "" {
		t.Errorf("stderr without --debug is %q, expected none", stderr)
	}

	// The test helpers fail the test if the output contains the broker's password.
	result := u.runCLI(0, "doctor", "--debug", "-o", "json")
	if !json.Valid([]byte(result.stdout.String())) {
		t.Errorf("stdout is not one JSON document: %s", result)
	}
	for _, attribute := range []string{"level=DEBUG", "path=/api/overview", "duration=", "status=200", "role=doctor"} {
		if !strings.Contains(result.stderr.String(), attribute) {
			t.Errorf("stderr does not contain %q: %s", attribute, result)
		}
	}

	// In the TUI, the lines must follow the sequence that leaves the alternate screen.
	tty := u.openTerminal(100, 30, "watch", "--debug").waitForText("vhost")
	tty.pressKeys("q").waitForExit(0)
	tty.waitForText("level=DEBUG")
	duringTUI, afterTUI, _ := strings.Cut(tty.rawOutput.String(), ansi.ResetModeAltScreenSaveCursor)
	if strings.Contains(duringTUI, "level=DEBUG") || !strings.Contains(afterTUI, "level=DEBUG") {
		t.Errorf("expected debug lines only after the TUI exits: %q", tty.rawOutput.String())
	}
}
