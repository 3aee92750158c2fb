package config

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// StateDirectory returns the directory of the audit log and the ledgers.
func StateDirectory() (string, error) {
	if dir := os.Getenv("SPILLWAY_STATE_DIR"); dir != "" {
		return dir, nil
	}
	base, err := os.Getenv("XDG_STATE_HOME"), error(nil)
	switch {
	case base != "":
	case runtime.GOOS == "windows":
		base, err = os.UserCacheDir() // %LocalAppData%
	default:
		base, err = os.UserHomeDir()
		base = filepath.Join(base, ".local", "state")
	}
	if err != nil {
		return "", fmt.Errorf("cannot find a state directory for the audit log: %w; set SPILLWAY_STATE_DIR", err)
	}
	return filepath.Join(base, "spillway"), nil
}
