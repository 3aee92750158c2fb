package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxCachedDigests bounds the ledger digests that Verify keeps, to about 2 MiB.
const maxCachedDigests = 10_000

// Verification is the result of verifying a store.
type Verification struct {
	Store   string `json:"store"`
	OK      bool   `json:"ok"`
	Records int64  `json:"records"`
	Ledgers int    `json:"ledgers"`
	// Record is the sequence number of the first invalid record, and Problem describes the fault.
	Record  *int64   `json:"record"`
	Problem *string  `json:"problem"`
	Notes   []string `json:"notes"`
}

// integrityError is a failed check, as opposed to a read error. seq is 0 if no single record is at fault.
type integrityError struct {
	seq     int64
	message string
}

func (e *integrityError) Error() string { return e.message }

func newIntegrityError(seq int64, format string, args ...any) error {
	return &integrityError{seq, fmt.Sprintf(format, args...)}
}

// Verify checks every record hash, the chain, the head file and the ledgers. It returns an error only if the store cannot be read.
func (s *Store) Verify() (Verification, error) {
	v := verifier{store: s, result: Verification{Store: s.Name, Notes: []string{}}, ledgerDigests: map[string]string{}}
	v.copyBuffer = make([]byte, ledgerBufferBytes)
	err := v.verifyStore()
	v.result.OK = err == nil
	failure, isIntegrityError := errors.AsType[*integrityError](err)
	if !isIntegrityError {
		return v.result, err
	}
	v.result.Problem = &failure.message
	if failure.seq > 0 {
		v.result.Record = &failure.seq
	}
	return v.result, nil
}

// verifier is the state of one call of Verify.
type verifier struct {
	store  *Store
	result Verification

	storedHead     chainHead
	headErr        error
	manifestHashes []string          // of a bundle
	ledgerDigests  map[string]string // by path, so that repeated records do not hash one ledger again
	copyBuffer     []byte

	lastRecord     chainHead
	tornBytes      []byte // the concatenated invalid lines after lastRecord
	tornLineNumber int    // of the first of those lines
}

func (v *verifier) verifyStore() error {
	// The head file is read first: during an append it can be older than the log, but never newer.
	v.storedHead, v.headErr = readHead(v.store.files)
	if v.store.isBundle() {
		manifest, err := v.store.readManifest()
		if err != nil {
			return err
		}
		v.manifestHashes, v.headErr = manifest.Records, nil
	}
	reader, err := v.store.openLogReader()
	if err != nil {
		return err
	}
	defer reader.close()
	for line, err := range scanLog(reader, 0, hashAndDecodeLine) {
		if err != nil {
			return err
		}
		if err := v.verifyLine(line); err != nil {
			return err
		}
	}
	return v.verifyEnd()
}

// hashedRecord is the result of the concurrent work on one line. record and err are set only if isValid is.
type hashedRecord struct {
	hash    string
	isValid bool
	record  *Record
	err     error
}

func hashAndDecodeLine(line *logLine[hashedRecord]) {
	line.value.hash, line.value.isValid = verifyLineHash(line.Bytes)
	if line.value.isValid {
		record, err := decodeRecord(line.Bytes, false)
		line.value.record, line.value.err = &record, err
	}
}

func (v *verifier) verifyLine(line *logLine[hashedRecord]) error {
	hash, record := line.value.hash, line.value.record
	if !line.value.isValid {
		v.tornBytes = append(v.tornBytes, line.Bytes...)
		if v.tornLineNumber == 0 {
			v.tornLineNumber = line.Number
		}
		if hash != "" || len(v.tornBytes) > maxTornBytes {
			seq := v.lastRecord.Seq + 1
			return newIntegrityError(seq, "record %d (line %d) was edited: it does not match its hash", seq, v.tornLineNumber)
		}
		return nil
	}
	if line.value.err != nil {
		return fmt.Errorf("%s, line %d: %w", v.store.Name, line.Number, line.value.err)
	}
	if err := v.verifyPosition(record, hash, line.Number); err != nil {
		return err
	}
	if record.Type == Seal {
		v.result.Notes = append(v.result.Notes, fmt.Sprintf("record %d: %s", record.Seq, record.Summary))
	}
	if record.Type == Outcome && record.Digest != "" {
		if err := v.verifyLedger(record); err != nil {
			return err
		}
		v.result.Ledgers++
	}
	v.lastRecord, v.tornBytes, v.tornLineNumber = chainHead{Version, record.Seq, hash}, nil, 0
	v.result.Records++
	return nil
}

// verifyPosition checks that record is the next one in the chain or, for a bundle, in the manifest.
func (v *verifier) verifyPosition(record *Record, hash string, lineNumber int) error {
	expectedSeq := v.lastRecord.Seq + 1
	switch {
	case len(v.tornBytes) > 0 && (record.Type != Seal || record.Digest != computeDigest(v.tornBytes)):
		return newIntegrityError(expectedSeq, "record %d (line %d) was edited, or a line was inserted before it", expectedSeq, v.tornLineNumber)
	case v.store.isBundle():
		if v.result.Records >= int64(len(v.manifestHashes)) || v.manifestHashes[v.result.Records] != hash {
			return newIntegrityError(record.Seq, "line %d does not match the bundle's manifest: records were removed, added or reordered", lineNumber)
		}
	case record.Seq != expectedSeq:
		return v.explainSequenceMismatch(expectedSeq, record.Seq, lineNumber)
	case record.Prev != v.lastRecord.Hash:
		seq := max(v.lastRecord.Seq, 1)
		return newIntegrityError(seq, "record %d was replaced: record %d (line %d) has a different previous hash", seq, record.Seq, lineNumber)
	case record.Seq == v.storedHead.Seq && hash != v.storedHead.Hash:
		return newIntegrityError(record.Seq, "record %d (line %d) was replaced: the head file has a different hash for it", record.Seq, lineNumber)
	}
	return nil
}

// explainSequenceMismatch returns an error that says whether a record was repeated, reordered or removed.
func (v *verifier) explainSequenceMismatch(expectedSeq, actualSeq int64, lineNumber int) error {
	if actualSeq < expectedSeq {
		return newIntegrityError(actualSeq, "record %d is repeated at line %d", actualSeq, lineNumber)
	}
	for line, err := range v.store.readLines(v.store.logName) {
		if err != nil {
			return err
		}
		record, err := decodeRecord(line.Bytes, false)
		debuglog.IgnoreError("decode audit record", err)
		if err == nil && record.Seq == expectedSeq {
			return newIntegrityError(expectedSeq, "record %d was reordered: it is at line %d, expected at line %d", expectedSeq, line.Number, lineNumber)
		}
	}
	if expectedSeq == 1 {
		return newIntegrityError(1, "the start of the log was removed: record 1 is the first of %s", text.FormatPlural(actualSeq-1, "missing record"))
	}
	return newIntegrityError(expectedSeq, "record %d was removed: line %d has record %d", expectedSeq, lineNumber, actualSeq)
}

func (v *verifier) verifyLedger(outcome *Record) error {
	digest, err := v.hashLedger(buildLedgerPath(outcome.ID))
	debuglog.IgnoreError("hash ledger", err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newIntegrityError(outcome.Seq, "the ledger of action %s (record %d) was removed", outcome.ID, outcome.Seq)
	case err != nil || digest != outcome.Digest:
		return newIntegrityError(outcome.Seq, "the ledger of action %s (record %d) was edited", outcome.ID, outcome.Seq)
	}
	return nil
}

func (v *verifier) hashLedger(path string) (string, error) {
	if v.ledgerDigests[path] != "" {
		return v.ledgerDigests[path], nil
	}
	file, err := v.store.files.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hasher := sha256.New()
	// The wrapper hides os.File.WriteTo, which allocates a buffer for each call.
	if _, err := io.CopyBuffer(hasher, struct{ io.Reader }{file}, v.copyBuffer); err != nil {
		return "", err
	}
	if len(v.ledgerDigests) >= maxCachedDigests {
		clear(v.ledgerDigests)
	}
	v.ledgerDigests[path] = hex.EncodeToString(hasher.Sum(nil))
	return v.ledgerDigests[path], nil
}

// verifyEnd checks for truncation after the last line has been read.
func (v *verifier) verifyEnd() error {
	nextSeq, isTruncated := v.lastRecord.Seq+1, v.lastRecord.Seq < v.storedHead.Seq
	switch {
	case v.result.Records < int64(len(v.manifestHashes)):
		return newIntegrityError(0, "the bundle was truncated: it has %d of its %d records", v.result.Records, len(v.manifestHashes))
	case isTruncated && len(v.tornBytes) > 0:
		return newIntegrityError(nextSeq, "record %d (line %d) was edited or truncated", nextSeq, v.tornLineNumber)
	case isTruncated:
		return newIntegrityError(nextSeq, "the log was truncated: record %d is the first one missing, of %d written", nextSeq, v.storedHead.Seq)
	case v.headErr != nil && v.result.Records > 0:
		return newIntegrityError(0, "%s is missing or corrupt, so truncation of the log cannot be detected", headFile)
	case len(v.tornBytes) > 0:
		v.result.Notes = append(v.result.Notes, fmt.Sprintf("line %d is an incomplete write; the next append adds a seal record for it", v.tornLineNumber))
	}
	return nil
}
