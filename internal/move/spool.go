package move

import (
	"errors"
	"os"
	"sync"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Spool is a temporary file for bodies that exceed a memory bound. The zero value is ready, and it is safe for concurrent use.
type Spool struct {
	mu        sync.Mutex
	file      *os.File
	endOffset int64
	bodyCount int
}

// StoreBody writes body and returns its offset. The caller must call ReleaseBody once it no longer reads the body.
func (s *Spool) StoreBody(body []byte) (offset int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		s.file, err = os.CreateTemp("", "spillway-spool-")
		if err != nil {
			return 0, NewPermanentError("cannot create spool file: %w; set TMPDIR to a writable directory", err)
		}
		// An unlinked file does not outlive the process. On Windows this fails, and Close removes it.
		debuglog.IgnoreError("unlink the spool file", os.Remove(s.file.Name()))
	}
	if s.bodyCount > 0 {
		offset = s.endOffset
	}
	if _, err := s.file.WriteAt(body, offset); err != nil {
		return 0, NewPermanentError("cannot write spool file: %w; free some space in TMPDIR", err)
	}
	s.endOffset = offset + int64(len(body))
	s.bodyCount++
	return offset, nil
}

// ReadBody returns the size bytes that were stored at offset.
func (s *Spool) ReadBody(offset int64, size int) ([]byte, error) {
	body := make([]byte, size)
	if _, err := s.file.ReadAt(body, offset); err != nil {
		return nil, NewPermanentError("cannot read spool file: %w; check the disk of TMPDIR", err)
	}
	return body, nil
}

// ReleaseBody releases one stored body. The file's space is reused once all are released.
func (s *Spool) ReleaseBody() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bodyCount--
}

// Close removes the file.
func (s *Spool) Close() {
	if s.file == nil {
		return
	}
	debuglog.IgnoreError("close the spool file", s.file.Close())
	if err := os.Remove(s.file.Name()); !errors.Is(err, os.ErrNotExist) {
		debuglog.IgnoreError("remove the spool file", err)
	}
}
