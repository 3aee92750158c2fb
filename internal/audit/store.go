package audit

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/text"
)

// formatProbeBytes covers the start of a log's first record, after any leading white space.
const formatProbeBytes = 64

// Store gives read access to the records and ledgers of a state directory or a bundle.
type Store struct {
	Name string

	files   fs.FS
	logName string
	dir     string // "" for a bundle
	closer  io.Closer
	// matchBytes is the size of the ledger entries that searches of a bundle have returned.
	matchBytes int
	// chunkBytesOverride and tailBytesOverride replace defaultChunkBytes and recentLogBytes if they are not 0.
	chunkBytesOverride, tailBytesOverride int64
}

func (s *Store) chunkBytes() int64 { return cmp.Or(s.chunkBytesOverride, defaultChunkBytes) }

func (s *Store) isBundle() bool { return s.dir == "" }

// Store returns a Store that reads this log.
func (l *Log) Store() *Store {
	return &Store{Name: filepath.Join(l.Dir, logFile), files: os.DirFS(l.Dir), logName: logFile, dir: l.Dir}
}

// OpenStore opens path, which is a bundle, a state directory or a log file.
func OpenStore(path string) (*Store, error) {
	info, err := os.Stat(path) // disk.Open reports a failure
	if err == nil && info.IsDir() {
		path = filepath.Join(path, logFile)
	}
	file, err := disk.Open("bundle", path)
	if err != nil {
		return nil, err
	}
	info, err = file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	bundle, err := zip.NewReader(file, info.Size())
	debuglog.IgnoreError("open audit store as a zip file", err)
	if err == nil {
		if err := checkBundleLimits(bundle); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
		}
		s := &Store{Name: path, files: bundle, logName: logFile, closer: file}
		if _, err := s.readManifest(); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		return s, nil
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(text.NewUTF8Reader(file), formatProbeBytes))
	debuglog.IgnoreError("read start of audit log", err)
	if !bytes.HasPrefix(bytes.TrimSpace(start), []byte(`{"v":`)) {
		return nil, fmt.Errorf("%s is neither a complete bundle nor an audit log; create a bundle with `spillway audit export`", path)
	}
	return &Store{Name: path, files: os.DirFS(filepath.Dir(path)), logName: filepath.Base(path), dir: filepath.Dir(path)}, nil
}

// Close releases a bundle's file.
func (s *Store) Close() {
	if s.closer != nil {
		debuglog.IgnoreError("close bundle", s.closer.Close())
	}
}

// readLines yields the lines of the named file. A missing file has no lines.
func (s *Store) readLines(name string) iter.Seq2[text.Line, error] {
	return func(yield func(text.Line, error) bool) {
		file, err := s.files.Open(name)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				yield(text.Line{}, fmt.Errorf("%s: %w", s.Name, err))
			}
			return
		}
		defer file.Close()
		var usage logUsage
		for line, err := range text.ReadLines(file, MaxRecordBytes) {
			if err == nil && s.isBundle() && name == s.logName {
				err = usage.addRecord(line.Bytes)
			}
			if err != nil {
				yield(line, fmt.Errorf("%s: %w", s.Name, err))
				return
			}
			if !yield(line, nil) {
				return
			}
		}
	}
}

// ReadLedger yields the ledger entries of action id. If substring is not empty, it yields only the entries whose line contains it.
func (s *Store) ReadLedger(id, substring string) iter.Seq2[LedgerEntry, error] {
	quoted, err := json.Marshal(substring)
	debuglog.IgnoreError("encode ledger search string", err)
	quoted = quoted[1 : len(quoted)-1]
	return func(yield func(LedgerEntry, error) bool) {
		for line, err := range s.readLines(buildLedgerPath(id)) {
			var e LedgerEntry
			if err == nil && (!bytes.Contains(line.Bytes, quoted) || !decodeEntry(line.Bytes, &e)) {
				continue
			}
			if s.isBundle() && substring != "" {
				s.matchBytes += max(len(line.Bytes), minMatchBytes)
			}
			if s.matchBytes > maxMatchBytes {
				err = fmt.Errorf("the matches in %s exceed the limit of %s; search for a more specific id", s.Name, text.FormatBytes(maxMatchBytes))
			}
			if e.Version > Version {
				err = fmt.Errorf("the ledger of %s has format version %d; %w", id, e.Version, errNewerVersion)
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// decodeEntry parses line into entry, and reports whether it is valid. A crash can leave a partial last line.
func decodeEntry(line []byte, entry *LedgerEntry) bool {
	err := json.Unmarshal(line, entry)
	debuglog.IgnoreError("decode ledger entry", err)
	return err == nil
}

// listLedgerIDs returns the IDs of the actions that have a ledger.
func (s *Store) listLedgerIDs() []string {
	entries, err := fs.ReadDir(s.files, ledgerDir)
	debuglog.IgnoreError("list ledgers", err)
	var ids []string
	for _, e := range entries {
		ids = append(ids, strings.TrimSuffix(e.Name(), ".jsonl"))
	}
	return ids
}
