package phpserialize

import (
	"strings"
	"testing"
)

func TestDeleteEntryRenumbersReferences(t *testing.T) {
	for serialized, expected := range map[string]string{
		`a:4:{i:0;O:1:"A":0:{}s:1:"x";a:1:{i:0;s:3:"}";";}i:1;O:1:"B":1:{i:0;r:2;}i:2;r:5;}`: `a:3:{i:0;O:1:"A":0:{}i:1;O:1:"B":1:{i:0;r:2;}i:2;r:3;}`,
		`a:1:{i:0;N;}`:                         `a:1:{i:0;N;}`,
		`a:2:{s:1:"x";O:1:"A":0:{}i:0;r:2;}`:   "",
		`a:2:{s:1:"x";N;i:0;C:1:"A":4:{r:2;}}`: "",
	} {
		document, err := Parse(serialized)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := document.DeleteEntry(document.Root, "x"); actual != expected || (err != nil) != (expected == "") {
			t.Errorf("%s gives %s (%v), expected %s", serialized, actual, err, expected)
		}
	}
}

func TestParseRejectsInvalidInput(t *testing.T) {
	tooDeep := strings.Repeat("a:1:{i:0;", maxDepth+1) + "N;" + strings.Repeat("}", maxDepth+1)
	for _, serialized := range []string{"", "N;N;", `s:9:"a";`, `s:-1:"";`, "a:999999999999:{", "i:1", tooDeep} {
		if _, err := Parse(serialized); err == nil {
			t.Errorf("Parse accepted %.40q", serialized)
		}
	}
}

func FuzzDeleteEntry(f *testing.F) {
	f.Add("O:1:\"E\":3:{s:4:\"\x00E\x00x\";d:0.5;i:0;E:3:\"A:b\";i:1;R:3;}")
	f.Fuzz(func(t *testing.T, serialized string) {
		if StripSlashes(AddSlashes(serialized)) != serialized {
			t.Fatal("StripSlashes does not reverse AddSlashes")
		}
		document, err := Parse(serialized)
		if err != nil {
			return
		}
		remaining, deleteErr := document.DeleteEntry(document.Root, "x")
		if _, err := Parse(remaining); deleteErr == nil && err != nil {
			t.Fatalf("%q: %v", remaining, err)
		}
	})
}
