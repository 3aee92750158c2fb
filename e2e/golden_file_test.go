package e2e

import (
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var updateGolden = flag.Bool("golden.update", false, "overwrite testdata/golden with the output of the binary under test")

var (
	// proseKeys are the JSON keys whose strings are written for a person and may be reworded.
	proseKeys = strings.Fields("summary notes error evidence text why pace result working")
	// literalKeys are the JSON keys whose strings are data even if they contain a space. Any other string with a space is prose.
	literalKeys = strings.Fields("command undo where")
	// volatileKeys are the JSON keys whose values on a live broker depend on timing or on the machine.
	volatileKeys = strings.Fields("actor os_user machine host cluster cluster_id state")

	timestampPattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)
	portPattern      = regexp.MustCompile(`(127\.0\.0\.1|localhost):\d+`)
	hashPattern      = regexp.MustCompile(`\b[0-9a-f]{16,}\b`)
	actionIDPattern  = regexp.MustCompile(`"(?:id|run)":\s*"([a-z2-7]{10})"`)
)

// goldenFile accumulates the exit code and masked JSON output of each command, for comparison with one file in testdata/golden.
type goldenFile struct {
	*testClient
	name    string
	content strings.Builder
	// actionIDs are the random IDs seen so far.
	actionIDs []string
}

func newGoldenFile(u *testClient, name string) *goldenFile {
	return &goldenFile{testClient: u, name: name}
}

func (g *goldenFile) recordCommands(commandLines ...string) {
	g.T.Helper()
	for _, commandLine := range commandLines {
		g.recordCommand(commandLine)
	}
}

// recordCommand splits commandLine at spaces, runs it with JSON output, and appends the result.
func (g *goldenFile) recordCommand(commandLine string) *process {
	g.T.Helper()
	command := g.startCLI(append(strings.Fields(commandLine), "-o", "json")...).assertExitCode(0, 1, 2, 3, 4, 5)
	for _, match := range actionIDPattern.FindAllStringSubmatch(command.stdout.String(), -1) {
		g.actionIDs = append(g.actionIDs, match[1])
	}
	fmt.Fprintf(&g.content, "$ spillway %s\nexit %d\n", g.maskIdentifiers(commandLine), command.exitCode())
	if command.stdout.String() != "" {
		g.writeDocument(g.maskValue("", decodeJSON[any](command)).(map[string]any))
	}
	g.content.WriteString("\n")
	return command
}

// writeDocument appends one line for each key of document, or for each element if the value is a non-empty array.
func (g *goldenFile) writeDocument(document map[string]any) {
	encoder := json.NewEncoder(&g.content)
	encoder.SetEscapeHTML(false)
	for _, key := range slices.Sorted(maps.Keys(document)) {
		label, values := key, []any{document[key]}
		if elements, _ := document[key].([]any); len(elements) > 0 {
			label, values = key+"[]", elements
		}
		for _, value := range values {
			g.content.WriteString(label + ": ")
			brokertest.RequireNoError(g.T, encoder.Encode(value))
		}
	}
}

// maskValue replaces the prose and the volatile parts of value, which is stored under key. Keys and nulls are kept.
func (g *goldenFile) maskValue(key string, value any) any {
	if g.Broker != nil && value != nil && slices.Contains(volatileKeys, key) {
		return "<volatile>"
	}
	switch typed := value.(type) {
	case map[string]any:
		return g.maskObject(typed)
	case []any:
		for index, element := range typed {
			typed[index] = g.maskValue(key, element)
		}
		// Rewording can split or join sentences, so their count is not compared.
		return slices.CompactFunc(typed, func(a, b any) bool { return a == "<text>" && b == "<text>" })
	case string:
		return g.maskString(key, typed)
	}
	return value
}

func (g *goldenFile) maskObject(object map[string]any) map[string]any {
	masked := map[string]any{}
	for key, value := range object {
		// RabbitMQ sets the x-last-death headers from version 3.13 only.
		if !strings.HasPrefix(key, "x-last-death-") {
			masked[g.maskIdentifiers(key)] = g.maskValue(key, value)
		}
	}
	// The seconds of a result are measured. Those of a plan are computed, and are kept.
	if g.Broker != nil && object["moved"] != nil && object["seconds"] != nil {
		masked["seconds"] = "<duration>"
	}
	return masked
}

func (g *goldenFile) maskString(key, value string) string {
	isProse := slices.Contains(proseKeys, key) || strings.Contains(value, " ") && !slices.Contains(literalKeys, key)
	if isProse && value != "" {
		return "<text>"
	}
	return g.maskIdentifiers(value)
}

// maskIdentifiers replaces the IDs, times, hashes, ports and paths in value.
func (g *goldenFile) maskIdentifiers(value string) string {
	value = strings.ReplaceAll(value, g.dir, "<directory>")
	value = timestampPattern.ReplaceAllString(value, "<time>")
	value = portPattern.ReplaceAllString(value, "$1:<port>")
	value = hashPattern.ReplaceAllString(value, "<hash>")
	if g.Broker == nil {
		return value
	}
	for _, id := range g.actionIDs {
		value = strings.ReplaceAll(value, id, "<id>")
	}
	return strings.ReplaceAll(value, g.Vhost.Vhost, "<vhost>")
}

// copyRecording copies the recording at path to the working directory, decompressed, and returns the name of the copy.
func (g *goldenFile) copyRecording(path string) string {
	g.T.Helper()
	file, err := os.Open(path)
	brokertest.RequireNoError(g.T, err)
	defer file.Close()
	var reader io.Reader = file
	name, isCompressed := strings.CutSuffix(filepath.Base(path), ".gz")
	if isCompressed {
		reader, err = gzip.NewReader(file)
		brokertest.RequireNoError(g.T, err)
	}
	content, err := io.ReadAll(reader)
	brokertest.RequireNoError(g.T, err)
	g.writeFile(name, string(content))
	return name
}

// assertUnchanged compares the accumulated output with the golden file. With -golden.update, it writes the file first.
func (g *goldenFile) assertUnchanged() {
	g.T.Helper()
	path := filepath.Join("testdata", "golden", g.name+".txt")
	if *updateGolden {
		brokertest.RequireNoError(g.T, os.WriteFile(path, []byte(g.content.String()), 0o644))
	}
	expected, err := os.ReadFile(path)
	brokertest.RequireNoError(g.T, err)
	actualBlocks, expectedBlocks := strings.Split(g.content.String(), "\n\n"), strings.Split(string(expected), "\n\n")
	assertEqual(g.T, "command count of "+path, len(actualBlocks), len(expectedBlocks))
	for index, actual := range actualBlocks {
		if diff := cmp.Diff(strings.Split(expectedBlocks[index], ","), strings.Split(actual, ",")); diff != "" {
			commandLine, _, _ := strings.Cut(actual, "\n")
			g.T.Errorf("%s: %s (-expected +actual):\n%.3000s", path, commandLine, diff)
		}
	}
}
