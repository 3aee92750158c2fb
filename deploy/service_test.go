package deploy

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// maxExposure is the highest accepted score of systemd-analyze security, on its scale of 0 to 100.
const maxExposure = "15"

func TestServiceIsValidAndHardened(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skipf("systemd-analyze is not installed: %v", err)
	}
	// systemd-analyze verify requires the executable and the man page to exist.
	executable, err := os.Executable()
	brokertest.RequireNoError(t, err)
	unit := strings.Replace(readFile(t, "spillway.service"), "/usr/bin/spillway", executable, 1)
	path := writeTemporaryFile(t, "spillway.service", []byte(unit))
	output := runTool(t, "systemd-analyze", "verify", "--man=false", path)
	if strings.Contains(output, "spillway.service") {
		t.Errorf("warnings for the unit:\n%s", output)
	}
	runTool(t, "systemd-analyze", "security", "--offline=true", "--threshold="+maxExposure, path)
}
