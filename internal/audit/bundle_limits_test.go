package audit

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// writeBundle writes a bundle in which the file name holds content. A nonzero declaredSize replaces its actual size.
func writeBundle(t *testing.T, name, content string, declaredSize uint64) string {
	t.Helper()
	var buffer bytes.Buffer
	bundle := zip.NewWriter(&buffer)
	files := map[string]string{manifestFile: `{"format":"spillway-bundle","version":1,"records":[]}`}
	files[name] = content
	for fileName, data := range files {
		header := &zip.FileHeader{Name: fileName, CompressedSize64: uint64(len(data)), UncompressedSize64: uint64(len(data))}
		if fileName == name && declaredSize != 0 {
			header.UncompressedSize64 = declaredSize
		}
		w, err := bundle.CreateRaw(header)
		if err == nil {
			_, err = w.Write([]byte(data))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "bundle.zip")
	if err := errors.Join(bundle.Close(), os.WriteFile(path, buffer.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBundleOverLimitIsRejected(t *testing.T) {
	for _, test := range []struct {
		name, content string
		declaredSize  uint64
		expected      string
	}{
		{manifestFile, "{}", 180 << 20, "limit of 8.0 MiB"},
		{headFile, "{}", 180 << 20, "limit of 8.0 MiB"},
		{logFile, "{}", 180 << 20, "limit of 64 MiB"},
		{logFile, strings.Repeat(`{"hash":"x"}`+"\n", maxBundleRecords+1), 0, "limit of 100,000"},
		{logFile, `{"hash":"x","others":[` + strings.Repeat(`"",`, maxBundleValues) + `""]}`, 0, "limit of 3,000,000"},
		{"ledgers/a.jsonl", "{}", 180 << 20, "limit of 500 times"},
		{"ledgers/a.jsonl", "{}", 1 << 40, "limit of 8.0 GiB"},
		{strings.Repeat("a/", 200) + "a", "{}", 0, "limit of 255 B"},
		{manifestFile, `{"format":"spillway-bundle","version":1}`, 10, "not a Spillway bundle"},
	} {
		store, err := OpenStore(writeBundle(t, test.name, test.content, test.declaredSize))
		if err == nil {
			_, err = ReadTimeline(store)
			store.Close()
		}
		if err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%.20s: error %v, expected %q", test.name, err, test.expected)
		}
	}
}

func TestBundleSearchStopsAtMatchLimit(t *testing.T) {
	const limitCount = maxMatchBytes / minMatchBytes
	store, err := OpenStore(writeBundle(t, "ledgers/a.jsonl", strings.Repeat(`{"message_id":"m"}`+"\n", limitCount+1), 0))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	matchCount := 0
	for _, err := range store.ReadLedger("a", "m") {
		if err != nil {
			break
		}
		matchCount++
	}
	if matchCount != limitCount {
		t.Errorf("%d matches, expected %d", matchCount, limitCount)
	}
}
