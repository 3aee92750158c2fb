package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestCreateDoesNotOverwriteReplacedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := CheckCreatable(path); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(Replace(path, []byte("first content")), Replace(path, []byte("second"))); err != nil {
		t.Fatal(err)
	}
	if _, err := Create(path); err == nil || CheckCreatable(path) == nil {
		t.Error("an existing path was accepted")
	}
	if content, err := os.ReadFile(path); err != nil || string(content) != "second" {
		t.Errorf("content %q (%v), expected the second write", content, err)
	}
}

func TestOpenRejectsDirectoryAndMissingFile(t *testing.T) {
	directory := t.TempDir()
	if _, err := Open("plan", directory); err == nil {
		t.Error("a directory was opened")
	}
	if _, err := Open("plan", filepath.Join(directory, "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("error %v, expected ErrNotExist", err)
	}
}
