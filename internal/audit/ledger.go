package audit

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
)

// ledgerBufferBytes holds several hundred entries, so that a batch of messages needs few writes.
const ledgerBufferBytes = 128 << 10

// LedgerEntry identifies one moved message. It never contains the body.
type LedgerEntry struct {
	Version       int    `json:"v"`
	At            int64  `json:"at"` // Unix milliseconds
	MessageID     string `json:"message_id,omitempty"`
	CorrelationID string `json:"correlation_id,omitempty"`
	SHA256        string `json:"sha256"`
	// SHA256After is the hash of the body that was published, if it differs from the fetched body that SHA256 identifies.
	SHA256After string `json:"sha256_after,omitempty"`
	Origin      string `json:"origin"`
	To          string `json:"to"`
}

// Ledger writes the list of the messages that one action moved.
type Ledger struct {
	path   string
	file   *os.File
	buffer *bufio.Writer
	line   []byte // reused by Add
	hasher hash.Hash
}

func buildLedgerPath(id string) string { return path.Join(ledgerDir, path.Base(id)+".jsonl") }

// PrepareOriginalsPath creates the directory for the messages that action id edits, and returns the path of their archive.
// It is separate from the ledgers, which bundles include and which never contain a body.
func (l *Log) PrepareOriginalsPath(id string) (string, error) {
	directory := filepath.Join(l.Dir, originalsDir)
	return filepath.Join(directory, path.Base(id)+".jsonl"), os.MkdirAll(directory, 0o700)
}

// CreateLedger creates the ledger file of action id.
func (l *Log) CreateLedger(id string) (*Ledger, error) {
	name := filepath.Join(l.Dir, filepath.FromSlash(buildLedgerPath(id)))
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return nil, err
	}
	file, err := disk.Create(name)
	if err != nil {
		return nil, err
	}
	ledger := &Ledger{path: name, file: file, hasher: sha256.New()}
	ledger.buffer = bufio.NewWriterSize(io.MultiWriter(file, ledger.hasher), ledgerBufferBytes)
	return ledger, nil
}

// Add buffers the entry of one message. sentBody is nil if the body was not rewritten. The next Flush returns any write error.
// It writes the same bytes as encoding/json does for a LedgerEntry, without reflection.
func (l *Ledger) Add(messageID, correlationID string, body, sentBody []byte, origin, destination string) {
	digest := sha256.Sum256(body)
	line := append(l.line[:0], `{"v":`...)
	line = strconv.AppendInt(line, Version, 10)
	line = append(line, `,"at":`...)
	line = strconv.AppendInt(line, time.Now().UnixMilli(), 10)
	if messageID != "" {
		line = appendStringField(line, `,"message_id":`, messageID)
	}
	if correlationID != "" {
		line = appendStringField(line, `,"correlation_id":`, correlationID)
	}
	line = append(line, `,"sha256":"`...)
	line = hex.AppendEncode(line, digest[:])
	if sentBody != nil {
		digest = sha256.Sum256(sentBody)
		line = append(line, `","sha256_after":"`...)
		line = hex.AppendEncode(line, digest[:])
	}
	line = appendStringField(line, `","origin":`, origin)
	line = appendStringField(line, `,"to":`, destination)
	line = append(line, "}\n"...)
	l.line = line
	_, err := l.buffer.Write(line)
	debuglog.IgnoreError("buffer ledger entry", err)
}

// appendStringField appends prefix unchanged, and then value as encoding/json encodes it.
func appendStringField(line []byte, prefix, value string) []byte {
	line = append(line, prefix...)
	if strings.ContainsFunc(value, mayNeedJSONEscape) {
		encoded, err := json.Marshal(value)
		debuglog.IgnoreError("encode ledger field", err)
		return append(line, encoded...)
	}
	line = append(line, '"')
	line = append(line, value...)
	return append(line, '"')
}

func mayNeedJSONEscape(r rune) bool {
	return r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&'
}

// Flush writes the buffered entries to the file, so that they survive a crash of this process.
func (l *Ledger) Flush() error {
	if err := l.buffer.Flush(); err != nil {
		return fmt.Errorf("cannot write ledger %s: %w; free disk space and rerun the command", l.path, err)
	}
	return nil
}

// Close syncs the ledger and returns its SHA-256. A ledger with no entries is removed, and its digest is "".
func (l *Ledger) Close() (string, error) {
	err := errors.Join(l.Flush(), l.file.Sync(), l.file.Close())
	info, statErr := os.Stat(l.path)
	debuglog.IgnoreError("read ledger size", statErr)
	if statErr == nil && info.Size() == 0 {
		return "", errors.Join(err, os.Remove(l.path))
	}
	if err != nil {
		return "", err
	}
	return hex.EncodeToString(l.hasher.Sum(nil)), nil
}
