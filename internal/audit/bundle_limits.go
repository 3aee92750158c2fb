package audit

import (
	"archive/zip"
	"bytes"
	"fmt"
	"path"

	"github.com/spillway-mq/spillway/internal/text"
)

// A bundle's manifest and log are read into memory. Its ledgers are streamed, so their limits bound time.
const (
	maxBundleRecords = 100_000
	maxManifestBytes = 8 << 20 // maxBundleRecords hashes take 6.4 MiB
	maxBundleLog     = 64 << 20
	// maxBundleValues bounds the decoded log, where a 3-byte JSON value can take 32 bytes.
	maxBundleValues = 3_000_000
	// valuesPerObject is the additional count for an object, which decodes to a struct even if it is empty.
	valuesPerObject = 3
	// maxMatchBytes bounds the ledger lines that a search of a bundle keeps.
	maxMatchBytes    = 32 << 20
	minMatchBytes    = 128 // the size of a decoded entry
	maxBundleBytes   = 8 << 30
	maxBundleFiles   = maxBundleRecords + 2
	maxFileNameBytes = 255
	// maxCompressionRatio applies to a file over maxManifestBytes. A ledger of identical entries compresses about 300 times.
	maxCompressionRatio = 500
)

func newBundleLimitError(subject, limit string) error {
	return fmt.Errorf("%s exceeds a bundle's limit of %s; export a shorter period with --since, or pass the state directory to --from", subject, limit)
}

// checkBundleLimits reads only the declared sizes. Package zip fails a file that expands past its declared size.
func checkBundleLimits(bundle *zip.Reader) error {
	if len(bundle.File) > maxBundleFiles {
		return newBundleLimitError("the file count", text.FormatCount(maxBundleFiles))
	}
	var totalBytes uint64
	for _, file := range bundle.File {
		size := file.UncompressedSize64
		subject := "the expanded size of " + text.Truncate(file.Name, 80)
		switch {
		case len(file.Name) > maxFileNameBytes:
			return newBundleLimitError("a file name", text.FormatBytes(maxFileNameBytes))
		case file.Name == logFile && size > maxBundleLog:
			return newBundleLimitError(subject, text.FormatBytes(maxBundleLog))
		case file.Name != logFile && !isLedgerPath(file.Name) && size > maxManifestBytes:
			return newBundleLimitError(subject, text.FormatBytes(maxManifestBytes))
		case size > maxBundleBytes-totalBytes:
			return newBundleLimitError("the total expanded size", text.FormatBytes(int64(maxBundleBytes)))
		case size > maxManifestBytes && size/maxCompressionRatio > file.CompressedSize64:
			return newBundleLimitError(subject, fmt.Sprintf("%d times the compressed size", maxCompressionRatio))
		}
		totalBytes += size
	}
	return nil
}

// logUsage counts the records of a bundle's log against the limits.
type logUsage struct{ recordCount, byteCount, valueCount int }

func (u *logUsage) addRecord(line []byte) error {
	u.recordCount++
	u.byteCount += len(line) + 1
	u.valueCount += bytes.Count(line, []byte(",")) + valuesPerObject*bytes.Count(line, []byte("{"))
	switch {
	case u.recordCount > maxBundleRecords:
		return newBundleLimitError("the record count", text.FormatCount(maxBundleRecords))
	case u.byteCount > maxBundleLog:
		return newBundleLimitError("the size of the records", text.FormatBytes(maxBundleLog))
	case u.valueCount > maxBundleValues:
		return newBundleLimitError("the number of JSON values in the records", text.FormatCount(maxBundleValues))
	}
	return nil
}

func isLedgerPath(name string) bool {
	directory, file := path.Split(name)
	return directory == ledgerDir+"/" && path.Ext(file) == ".jsonl"
}
