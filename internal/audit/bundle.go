package audit

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	manifestFile = "manifest.json"
	bundleFormat = "spillway-bundle"
)

// bundleManifest lists the hashes of a bundle's records. They are a subset of a chain, so the chain cannot detect a removed record.
type bundleManifest struct {
	Format  string   `json:"format"`
	Version int      `json:"version"`
	Records []string `json:"records"`
}

func (s *Store) readManifest() (bundleManifest, error) {
	var manifest bundleManifest
	file, err := s.files.Open(manifestFile)
	if err == nil {
		defer file.Close()
		err = json.NewDecoder(file).Decode(&manifest)
	}
	debuglog.IgnoreError("read bundle manifest", err)
	if err != nil || manifest.Format != bundleFormat {
		return manifest, fmt.Errorf("%s is not a Spillway bundle; create one with `spillway audit export`", s.Name)
	}
	if manifest.Version > Version {
		return manifest, fmt.Errorf("%s is a bundle of version %d; %w", s.Name, manifest.Version, errNewerVersion)
	}
	return manifest, nil
}

// ExportBundle writes the unmodified records of events and their ledgers to w as a zip file. It returns the record count.
func ExportBundle(w io.Writer, events []*Event) (int, error) {
	bundle := zip.NewWriter(w)
	createFile := func(name string) (io.Writer, error) {
		return bundle.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
	}
	log, err := createFile(logFile)
	if err != nil {
		return 0, err
	}
	manifest := bundleManifest{bundleFormat, Version, []string{}}
	var usage logUsage
	err = visitRecordLines(events, func(event *Event, line []byte) error {
		hash, isValid := verifyLineHash(line)
		if !isValid {
			return fmt.Errorf("a record of %s does not match its hash; run `spillway audit verify`", event.ID)
		}
		manifest.Records = append(manifest.Records, hash)
		if err := usage.addRecord(line); err != nil {
			return err
		}
		_, err := log.Write(append(line, '\n'))
		return err
	})
	if err != nil {
		return 0, err
	}
	for _, event := range events {
		if event.Type != ActionEvent || event.Status == Refused {
			continue
		}
		ledger, err := event.store.files.Open(buildLedgerPath(event.ID))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return 0, err
		}
		writer, err := createFile(buildLedgerPath(event.ID))
		if err == nil {
			_, err = io.Copy(writer, ledger)
		}
		if err := errors.Join(err, ledger.Close()); err != nil {
			return 0, err
		}
	}
	writer, err := createFile(manifestFile)
	if err != nil {
		return 0, err
	}
	return len(manifest.Records), errors.Join(json.NewEncoder(writer).Encode(manifest), bundle.Close())
}
