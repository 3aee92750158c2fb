package archive

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"sync"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/disk"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	checkpointVersion   = 1
	checkpointDirectory = "restores"
	maxCheckpointLine   = 1 << 20
	// maxMessageIndex bounds the memory that a damaged checkpoint can make the bit set use.
	maxMessageIndex = 1 << 31
)

// Checkpoint records which messages of an archive have been published to one queue, so that a restore resumes.
// It is safe for concurrent use.
type Checkpoint struct {
	// ActionID is recorded with each batch.
	ActionID string

	path      string
	mu        sync.Mutex
	published big.Int // bit i is set if message i has been published
	count     int64
}

// checkpointLine is one line of the file: one batch of acks.
type checkpointLine struct {
	Version  int    `json:"v"`
	ActionID string `json:"action"`
	// Ranges are inclusive ranges of 1-based message positions.
	Ranges [][2]int64 `json:"ranges"`
}

// LoadCheckpoint reads the checkpoint for the content of archivePath and for destination, a string that identifies the queue.
// It omits the batches of actions for which isUndone returns true.
func LoadCheckpoint(stateDirectory, archivePath, destination string, isUndone func(actionID string) bool) (*Checkpoint, error) {
	digest, err := hashArchive(archivePath, destination)
	if err != nil {
		return nil, err
	}
	checkpoint := &Checkpoint{path: filepath.Join(stateDirectory, checkpointDirectory, digest+".jsonl")}
	file, err := os.Open(checkpoint.path)
	if errors.Is(err, fs.ErrNotExist) {
		return checkpoint, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for line, err := range text.ReadLines(file, maxCheckpointLine) {
		if err != nil {
			return nil, fmt.Errorf("cannot read checkpoint %s: %w; delete it to restore the whole archive again", checkpoint.path, err)
		}
		var batch checkpointLine
		if err := json.Unmarshal(line.Bytes, &batch); err != nil {
			debuglog.IgnoreError("parse a line of checkpoint "+checkpoint.path, err)
			continue // A crash truncated this line, so its messages are published again.
		}
		if batch.Version > checkpointVersion {
			return nil, fmt.Errorf("checkpoint %s has version %d, and this release reads version %d; upgrade Spillway",
				checkpoint.path, batch.Version, checkpointVersion)
		}
		if !isUndone(batch.ActionID) {
			checkpoint.setRanges(batch.Ranges)
		}
	}
	return checkpoint, nil
}

func hashArchive(path, destination string) (string, error) {
	file, err := disk.Open("archive", path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("cannot restore %s: it is a pipe or a device, and a restore reads it more than once; save it to a file first", path)
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", destination)
	if _, err := io.Copy(hash, file); err != nil {
		return "", fmt.Errorf("cannot read the archive %s: %w", path, err)
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil)), nil
}

// Count returns the number of published messages.
func (c *Checkpoint) Count() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.count
}

// Path returns the location of the checkpoint file.
func (c *Checkpoint) Path() string { return c.path }

// Remove deletes the checkpoint file, so that the next restore starts at the first message.
func (c *Checkpoint) Remove() error {
	if err := os.Remove(c.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (c *Checkpoint) isPublished(index int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.published.Bit(int(index)) == 1
}

func (c *Checkpoint) setRanges(ranges [][2]int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, bounds := range ranges {
		for index := max(bounds[0], 1); index <= min(bounds[1], maxMessageIndex-1); index++ {
			c.count += int64(1 - c.published.Bit(int(index)))
			c.published.SetBit(&c.published, int(index), 1)
		}
	}
}

// appendBatch appends ascending indexes to the file. It does not sync: a lost batch is only published again.
func (c *Checkpoint) appendBatch(indexes []int64) error {
	var ranges [][2]int64
	for _, index := range indexes {
		if last := len(ranges) - 1; last >= 0 && ranges[last][1]+1 == index {
			ranges[last][1] = index
		} else {
			ranges = append(ranges, [2]int64{index, index})
		}
	}
	line, err := json.Marshal(checkpointLine{checkpointVersion, c.ActionID, ranges})
	if err == nil {
		err = c.appendLine(line)
	}
	if err != nil {
		return fmt.Errorf("cannot write the checkpoint of the restore: %w; free some space, then rerun the command", err)
	}
	c.setRanges(ranges)
	return nil
}

func (c *Checkpoint) appendLine(line []byte) error {
	if err := os.MkdirAll(filepath.Dir(c.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(c.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The leading newline ends a line that a crash has cut. Blank lines are ignored.
	_, err = fmt.Fprintf(file, "\n%s\n", line)
	return errors.Join(err, file.Close())
}
