package expression

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var testNames = VariableTypes{"v": Dynamic, "body": Document}

func mustCompile(t *testing.T, source string) *Program {
	t.Helper()
	program, err := Compile(source, testNames)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return program
}

func TestEvalReturnsValueAndPropagatesMissingValues(t *testing.T) {
	const bodyText = `{"store": "S3", "items": [{"qty": 2}, {}]}`
	body, _ := FromJSON([]byte(bodyText))
	variables := map[string]Value{"v": map[string]Value{"s": "first\nsecond", "n": 3}, "body": body, "body" + TextSuffix: bodyText}
	for source, expected := range map[string]Value{
		`split(v.s, "\n")[0]`: "first", `split(v.s, "\n")[-1]`: "second", `split(v.s, "\n")[2]`: nil, `(1..3)[1]`: 2,
		`split(v.s, "\n") == ["first", "second"]`: true, `len(groupBy(1..4, # % 2)[0])`: 2, `v.s[:v.n]`: "fir",
		`body contains "S3"`: true, `body not contains "S3"`: false, `lower(body) matches '"store": "s3"'`: true, `body.store`: "S3",
		`date("2027-01-02").Unix() > 0`: true, `-v.n + 1`: -2, `v.n > 2 ? "a" : "b"`: "a", `reduce(1..3, #acc + #, 0)`: 6,
		`v.s | upper() | split("\n") | first()`: "FIRST", `let x = v.n; x * x`: 9, `v?.nope?.a ?? 1`: 1,
		`string(duration("1s") + duration("2s"))`: "3s", `len(filter(body.items, .qty > 1))`: 1, `max(1, v.n)`: 3,

		`lower(v.nope)`: nil, `v.nope + 1 > 2`: false, `len(v.nope) == 0`: false, `int(v.nope) != 1`: false, `!v.nope`: nil,
		`v.nope[1:]`: nil, `v.nope.Year()`: nil, `any(v.nope, # > 1)`: nil, `v.nope && true`: false, `v.nope not in [1]`: false,
		`lower(v.nope) == "x" || v.n == 3`: true, `any(body.items, .nope)`: false, `sum(body.items, .qty)`: 2,
		`v.nope ? 1 : 2`: 2, `upper(v.nope) ?? "none"`: "none", `type(v.nope)`: "nil", `lower(v.nope) in ["a"]`: false,
	} {
		actual, err := mustCompile(t, source).Eval(variables)
		if err != nil || actual != expected {
			t.Errorf("%s = %v (%v), expected %v", source, actual, err, expected)
		}
	}
}

func TestMatchesRecordsFailuresUntilReset(t *testing.T) {
	program := mustCompile(t, `int(v) > 1`)
	for _, value := range []Value{"2", "first", nil, "second"} {
		program.Matches(map[string]Value{"v": value})
	}
	failures := program.Failures()
	if failures.EvaluationCount != 4 || failures.FailureCount != 2 || !strings.Contains(failures.First.Error(), "first") {
		t.Errorf("failures = %+v, expected 2 of 4", failures)
	}
	program.Reset()
	if program.Failures() != (Failures{}) {
		t.Errorf("failures after Reset = %+v", program.Failures())
	}
	_, err := mustCompile(t, `v`).Test(map[string]Value{"v": "text"})
	if err == nil {
		t.Error("a string was accepted as a condition's result")
	}
}

func TestEvalStopsAtLimit(t *testing.T) {
	t.Parallel()
	for _, source := range []string{
		`let r = 1..900; all(r, all(r, all(r, all(r, # > 0))))`,
		`reduce(1..60, [#acc, #acc], 0)`,
		`reduce(1..60, #acc + #acc, "x")`,
		`let s = repeat("a", 500000); map(1..9000, upper(s))`,
		`len(1..999999999)`,
		`len(uniq(1..900000))`,
	} {
		program := mustCompile(t, source)
		callbackCount := 0
		program.OnLimit(func(error) { callbackCount++ })
		for range 100 {
			_, err := program.Eval(nil)
			if !errors.Is(err, ErrLimit) || callbackCount != 1 {
				t.Fatalf("%s: error %v after %d callbacks, expected ErrLimit after 1", source, err, callbackCount)
			}
		}
	}
}

func TestListPathsFollowsMembersAndPredicates(t *testing.T) {
	actual := mustCompile(t, `v.a["b"][0].c == "v.text" && any(v.list, .d > body.e)`).ListPaths("v")
	expected := [][]string{{"a", "b", AnyElement, "c"}, {"list"}, {"list", AnyElement, "d"}}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}
