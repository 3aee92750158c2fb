// Package disk writes files that only the user can read and that are durable after a crash.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Create creates a file with mode 0600 and syncs its directory entry. It fails if path exists.
func Create(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, wrapCreateError(path, err)
	}
	syncParentDirectory(path)
	return f, nil
}

// CheckCreatable returns an error if path exists or its directory does not.
func CheckCreatable(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return wrapCreateError(path, fs.ErrExist)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return wrapCreateError(path, err)
	}
	return nil
}

func wrapCreateError(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrExist):
		return fmt.Errorf("%s already exists and is not overwritten; choose another name", path)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot write %s: its directory does not exist; create the directory first", path)
	}
	return fmt.Errorf("cannot write %s: %w; choose another path", path, unwrapPathError(err))
}

func unwrapPathError(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// Open opens a file for reading. description names the kind of file in errors, such as "plan".
func Open(description, path string) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the %s %s: %w; check the path", description, path, unwrapPathError(err))
	}
	if info, err := f.Stat(); err == nil && info.IsDir() {
		debuglog.IgnoreError("close directory", f.Close())
		return nil, fmt.Errorf("cannot read the %s %s: it is a directory; specify a file", description, path)
	}
	return f, nil
}

// Replace atomically replaces the content of path with data. The caller must exclude concurrent writers.
func Replace(path string, data []byte) error {
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	syncParentDirectory(path)
	return nil
}

// syncParentDirectory only logs errors, because Windows and some network file systems cannot sync a directory.
func syncParentDirectory(path string) {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		debuglog.IgnoreError("open parent directory", err)
		return
	}
	defer directory.Close()
	debuglog.IgnoreError("sync parent directory", directory.Sync())
}
