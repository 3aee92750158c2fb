package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/text"
)

// File and directory names in the state directory.
const (
	logFile      = "audit.jsonl"
	headFile     = "audit.head"
	lockFile     = "audit.lock"
	ledgerDir    = "ledgers"
	originalsDir = "originals"
	runningDir   = "running"
)

const (
	// MaxRecordBytes is the size limit of one record in bytes. It bounds the line buffer of a reader.
	MaxRecordBytes = 16 << 20
	// appendLockTimeout allows for many processes that each hold the lock for one fsync.
	appendLockTimeout = 30 * time.Second
	// appendLockRetryInterval is about the duration of one append.
	appendLockRetryInterval = 2 * time.Millisecond
	// initialTailBytes covers a typical last record. The read size grows by tailGrowthFactor until it finds one.
	initialTailBytes = 16 << 10
	tailGrowthFactor = 8
	// maxTornBytes bounds the data that crashes can leave after the last valid record: a partial record and a partial seal.
	maxTornBytes = 2 * MaxRecordBytes
)

// These values are stored in seal records, and are input to the record hashes.
const (
	headLostStatus   = "head-lost"
	headLostSummary  = "The head file was missing or damaged, so records may have been cut from the end here."
	tornWriteSummary = "A write was cut short here; the incomplete record above is sealed."
)

// Log is the audit log in a state directory. Any number of processes may append to it concurrently.
type Log struct {
	Dir string
	// Hooks receive each record after it is on disk.
	Hooks []*Hook
}

// chainHead identifies the last record. It is stored in a separate file so that truncation of the log is detectable.
type chainHead struct {
	Version int    `json:"v"`
	Seq     int64  `json:"seq"`
	Hash    string `json:"hash"`
}

func readHead(files fs.FS) (chainHead, error) {
	var head chainHead
	data, err := fs.ReadFile(files, headFile)
	if err == nil {
		err = json.Unmarshal(data, &head)
	}
	return head, err
}

func (l *Log) writeHead(head chainHead) error {
	data, err := json.Marshal(head)
	if err != nil {
		return err
	}
	return disk.Replace(filepath.Join(l.Dir, headFile), append(data, '\n'))
}

// Append adds records to the hash chain, and returns after they are synced to disk.
func (l *Log) Append(records ...*Record) error {
	return l.appendSelected(func(*os.File) ([]*Record, error) { return records, nil })
}

// recordSelector returns the records to append to file. It runs while the log is locked.
type recordSelector func(file *os.File) ([]*Record, error)

func (l *Log) appendSelected(selectRecords recordSelector) error {
	if err := l.appendRecords(selectRecords); err != nil {
		return fmt.Errorf("cannot write the audit log: %w; free disk space, or set SPILLWAY_STATE_DIR to a writable directory", err)
	}
	return nil
}

func (l *Log) appendRecords(selectRecords recordSelector) error {
	if err := os.MkdirAll(l.Dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(l.Dir, lockFile))
	ctx, cancel := context.WithTimeout(context.Background(), appendLockTimeout)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, appendLockRetryInterval); err != nil {
		return fmt.Errorf("cannot lock %s (timeout %s): %w", lockFile, appendLockTimeout, err)
	}
	defer func() { debuglog.IgnoreError("unlock audit log", lock.Close()) }()
	file, err := os.OpenFile(filepath.Join(l.Dir, logFile), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { debuglog.IgnoreError("close audit log", file.Close()) }()
	records, err := selectRecords(file)
	if err != nil || len(records) == 0 {
		return err
	}
	tail, err := readTail(file)
	if err != nil {
		return err
	}
	head, seals, err := l.recoverChain(tail)
	if err != nil {
		return err
	}
	lines, head, err := encodeChain(head, append(seals, records...))
	if err != nil {
		return err
	}
	data := bytes.Join(lines, nil)
	if tail.lacksNewline {
		data = append([]byte("\n"), data...)
	}
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	for _, line := range lines {
		for _, hook := range l.Hooks {
			hook.sendRecord(line)
		}
	}
	return l.writeHead(head)
}

// recoverChain returns the record to chain from, and the seals to write first for a torn write or a missing head file.
// For an empty log it creates the head file.
func (l *Log) recoverChain(tail logTail) (head chainHead, seals []*Record, err error) {
	storedHead, headErr := readHead(os.DirFS(l.Dir))
	debuglog.IgnoreError("read audit head", headErr)
	if headErr == nil && storedHead.Seq >= tail.lastRecord.Seq && storedHead.Hash != tail.lastRecord.Hash {
		// Records were removed or changed. Chaining from the stored head keeps that detectable by Verify.
		return storedHead, nil, nil
	}
	if len(tail.tornBytes) > 0 {
		seals = append(seals, &Record{Type: Seal, Digest: computeDigest(tail.tornBytes), Summary: tornWriteSummary})
	}
	switch {
	case headErr != nil && tail.lastRecord.Seq == 0:
		err = l.writeHead(chainHead{Version: Version})
	case headErr != nil:
		seals = append(seals, &Record{Type: Seal, Status: headLostStatus, Summary: headLostSummary})
	}
	return tail.lastRecord, seals, err
}

// encodeChain sets the chain fields of records so that they follow head, and returns their lines and the new head.
func encodeChain(head chainHead, records []*Record) ([][]byte, chainHead, error) {
	var lines [][]byte
	for _, record := range records {
		record.Version, record.Seq, record.Prev = Version, head.Seq+1, head.Hash
		if record.Time.IsZero() {
			record.Time = time.Now().UTC().Truncate(time.Millisecond)
		}
		line, err := record.encodeLine()
		if err != nil {
			return nil, head, err
		}
		if len(line) >= MaxRecordBytes {
			return nil, head, fmt.Errorf("the record exceeds the size limit of %s", text.FormatBytes(MaxRecordBytes))
		}
		lines = append(lines, line)
		head = chainHead{Version, record.Seq, record.Hash}
	}
	return lines, head, nil
}

// logTail describes the end of a log file.
type logTail struct {
	lastRecord   chainHead
	tornBytes    []byte // the concatenated lines after the last valid record
	lacksNewline bool
}

// readTail reads backwards only to the last valid record, so that the cost of an append does not depend on the size of the log.
func readTail(file *os.File) (logTail, error) {
	info, err := file.Stat()
	if err != nil {
		return logTail{}, err
	}
	for readSize := int64(initialTailBytes); ; readSize *= tailGrowthFactor {
		data := make([]byte, min(readSize, info.Size()))
		if _, err := file.ReadAt(data, info.Size()-int64(len(data))); err != nil {
			return logTail{}, err
		}
		tail := logTail{lacksNewline: len(data) > 0 && data[len(data)-1] != '\n'}
		for _, rawLine := range slices.Backward(bytes.Split(data, []byte("\n"))) {
			line := bytes.TrimSpace(bytes.TrimPrefix(rawLine, []byte(utf8BOM)))
			_, isValid := verifyLineHash(line)
			if isValid {
				record, err := decodeRecord(line, false)
				tail.lastRecord = chainHead{Version, record.Seq, record.Hash}
				return tail, err
			}
			tail.tornBytes = append(slices.Clip(line), tail.tornBytes...)
		}
		if readSize >= min(info.Size(), maxTornBytes) {
			return tail, nil
		}
	}
}
