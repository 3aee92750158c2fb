package yamlfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestReadRejectsInputOverLimits(t *testing.T) {
	aliases := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		aliases += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	indented := ""
	for i := range 100 {
		indented += strings.Repeat(" ", i) + "a:\n"
	}
	for name, c := range map[string]struct{ source, expected string }{
		"flow sequences":  {"steps: " + strings.Repeat("[", 200_000), "limit of 64 levels"},
		"flow mappings":   {strings.Repeat("{a: ", 50_000), "limit of 64 levels"},
		"block sequences": {strings.Repeat("- ", 50_000), "limit of 64 levels"},
		"dashes in flow":  {"[" + strings.Repeat("- ", 40_000), "limit of 64 levels"},
		"many keys":       {strings.Repeat("k:\n", 3000), "limit of 2,000 keys"},
		"explicit keys":   {strings.Repeat("? ", 50_000), "limit of 64 levels"},
		"block mappings":  {indented, "limit of 64 levels"},
		"long key":        {strings.Repeat("k", 100_000) + ": [" + strings.Repeat("1,", 40_000) + "]", "limit of 1.0 KiB"},
		"many tokens":     {"[" + strings.Repeat("1,", 60_000) + "]", "limit of 100,000 YAML tokens"},
		"nested aliases":  {aliases, "limit of 8.0 MiB"},
		"recursive alias": {"a: &a [*a]", "limit of 8.0 MiB"},
	} {
		_, err := Read("file.yaml", strings.NewReader(c.source))
		if err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: error %v, expected %q", name, err, c.expected)
		}
	}
}

func TestReadAcceptsLongShallowDocumentWithAliases(t *testing.T) {
	source := "base: &base {a: [1, 2]}\nqueues:\n" + strings.Repeat("- match: q\n  list:\n  - *base\n  - {b: [c]}\n", 1000)
	file, err := Read("file.yaml", strings.NewReader(source))
	if err != nil {
		t.Fatal(err)
	}
	entries, _ := file.ListEntries(file.Root)
	if count := len(ListItems(entries[1].Value)); count != 1000 {
		t.Errorf("%d queues, expected 1000", count)
	}
}
