// Package localbroker runs a temporary RabbitMQ cluster on loopback, for the demo and the tests.
package localbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// DefaultVersion is installed when no rabbitmq-server is present and SPILLWAY_LAB_VERSION is unset.
const DefaultVersion = "4.2.5"

// ErrUnavailable means that RabbitMQ is not installed and cannot be installed or started.
var ErrUnavailable = errors.New("no local RabbitMQ is available")

// InstallHint is the next step after ErrUnavailable.
const InstallHint = "install rabbitmq-server, or put micromamba, mamba or conda on the PATH"

// installation holds the directories of the RabbitMQ scripts and the Erlang binaries.
type installation struct{ scriptDirectory, erlangDirectory string }

const (
	// installTimeout allows for a download of RabbitMQ and Erlang on a slow connection.
	installTimeout = 10 * time.Minute
	// lockPollInterval is the delay between attempts while another process installs the same version.
	lockPollInterval = 100 * time.Millisecond
)

var versionPattern = regexp.MustCompile(`^\d+(\.\d+){0,2}$`)

func findInstallation(ctx context.Context, notify func(string)) (installation, error) {
	if runtime.GOOS == "windows" {
		return installation{}, fmt.Errorf("%w: a local broker requires Linux, macOS or WSL", ErrUnavailable)
	}
	version := os.Getenv("SPILLWAY_LAB_VERSION")
	if version != "" && !versionPattern.MatchString(version) {
		return installation{}, fmt.Errorf("SPILLWAY_LAB_VERSION is %q; set it to a version such as %s", version, DefaultVersion)
	}
	if found, ok := findSystemInstallation(version); ok {
		return found, nil
	}
	return installFromConda(ctx, cmp.Or(version, DefaultVersion), notify)
}

// findSystemInstallation returns the installed rabbitmq-server, if version is empty or matches it.
func findSystemInstallation(version string) (installation, bool) {
	server, err := exec.LookPath("rabbitmq-server")
	// Linux packages put a wrapper on the PATH that switches user and uses the system data directory.
	packaged, packageErr := exec.LookPath("/usr/lib/rabbitmq/bin/rabbitmq-server")
	if packageErr == nil && (err != nil || strings.HasSuffix(filepath.Dir(server), "sbin")) {
		server, err = packaged, nil
	}
	erl, erlangErr := exec.LookPath("erl")
	if err != nil || erlangErr != nil {
		return installation{}, false
	}
	if version != "" {
		resolvedPath, err := filepath.EvalSymlinks(server)
		debuglog.IgnoreError("resolve rabbitmq-server path", err)
		matches, err := filepath.Glob(filepath.Join(filepath.Dir(resolvedPath), "..", "plugins", "rabbit-"+version+"*"))
		debuglog.IgnoreError("list RabbitMQ plugins", err)
		if len(matches) == 0 {
			return installation{}, false
		}
	}
	return installation{filepath.Dir(server), filepath.Dir(erl)}, true
}

func installFromConda(ctx context.Context, version string, notify func(string)) (installation, error) {
	cache, err := os.UserCacheDir()
	if err == nil {
		err = os.MkdirAll(filepath.Join(cache, "spillway"), 0o755)
	}
	if err != nil {
		return installation{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	prefix := filepath.Join(cache, "spillway", "rabbitmq-"+version)
	found := installation{filepath.Join(prefix, "lib", "rabbitmq", "sbin"), filepath.Join(prefix, "bin")}

	// Test packages run in parallel, so the lock serializes their installations.
	lock := flock.New(prefix + ".lock")
	if _, err := lock.TryLockContext(ctx, lockPollInterval); err != nil {
		return found, err
	}
	defer lock.Close()
	markerPath := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(markerPath); err == nil {
		return found, nil
	}
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		notify(fmt.Sprintf("Installing RabbitMQ %s from conda-forge into %s with %s. This happens once.", version, prefix, tool))
		if err := os.RemoveAll(prefix); err != nil {
			return found, err
		}
		installCtx, cancel := context.WithTimeout(ctx, installTimeout)
		out, err := exec.CommandContext(installCtx, tool, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "rabbitmq-server="+version).CombinedOutput()
		cancel()
		if ctx.Err() != nil {
			return found, ctx.Err()
		}
		if err != nil {
			return found, fmt.Errorf("%w: %s could not install RabbitMQ %s: %s", ErrUnavailable, tool, version, joinLastLines(out, 2))
		}
		return found, os.WriteFile(markerPath, nil, 0o644)
	}
	return found, fmt.Errorf("%w: %s", ErrUnavailable, InstallHint)
}

func joinLastLines(out []byte, n int) string {
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], " / ")
}
