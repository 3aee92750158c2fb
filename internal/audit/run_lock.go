package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// AcquireRunLock retries because isRunLockHeld, in another process, holds the lock briefly.
const (
	runLockTimeout       = time.Second
	runLockRetryInterval = 10 * time.Millisecond
)

// AcquireRunLock marks action id as running until release is called or this process exits.
func (l *Log) AcquireRunLock(id string) (release func(), err error) {
	path := filepath.Join(l.Dir, runningDir, id)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("cannot write the audit log: %w; set SPILLWAY_STATE_DIR to a writable directory", err)
	}
	lock := flock.New(path)
	ctx, cancel := context.WithTimeout(context.Background(), runLockTimeout)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, runLockRetryInterval); err != nil {
		return nil, fmt.Errorf("%s is already running, or its lock file cannot be locked: %w; check `spillway jobs`", id, err)
	}
	return func() {
		debuglog.IgnoreError("release run lock", lock.Close())
		debuglog.IgnoreError("remove run lock file", os.Remove(path))
	}, nil
}

func isRunLockHeld(stateDirectory, id string) bool {
	lock := flock.New(filepath.Join(stateDirectory, runningDir, filepath.Base(id)), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	isAcquired, err := lock.TryRLock()
	debuglog.IgnoreError("probe run lock", err)
	return err == nil && !isAcquired
}
