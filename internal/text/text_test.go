package text

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func assertStrings(t *testing.T, actualAndExpected [][2]string) {
	t.Helper()
	for index, pair := range actualAndExpected {
		if pair[0] != pair[1] {
			t.Errorf("case %d is %q, expected %q", index, pair[0], pair[1])
		}
	}
}

func TestFindNearMatchRejectsDistantNames(t *testing.T) {
	candidates := []string{"orders", "orders.dlq", "payments", "peek", "q", "--follow", "--all"}
	for name, expected := range map[string]string{
		"odrers": "orders", "ORDERS": "orders", "orders.dql": "orders.dlq", "pay": "payments", "peke": "peek", "--folow": "--follow",
		"invoices": "", "kick": "", "x": "", "": "", "--xyl": "",
	} {
		if actual := findNearMatch(name, candidates); actual != expected {
			t.Errorf("findNearMatch(%q) = %q, expected %q", name, actual, expected)
		}
	}
}

func TestSuggestNameListsCandidatesIfNoneIsNear(t *testing.T) {
	if actual := SuggestName("invoices", []string{"orders", "payments"}, "fallback"); !strings.HasSuffix(actual, "orders, payments") {
		t.Errorf("suggestion is %q, expected both candidates", actual)
	}
	assertStrings(t, [][2]string{{SuggestName("invoices", nil, "fallback"), "fallback"}})
}

func TestEscapeFunctionsReplaceControlCharacters(t *testing.T) {
	assertStrings(t, [][2]string{
		{EscapeControlChars("订单"), "订单"},
		{EscapeControlChars("a\x1b[2J\n\u202e\xff"), `a\x1b[2J\n\u202e\xff`},
		{EscapeMultiline("a\tb\r\nc\a"), "a    b\nc\\a"},
		{string(EscapeJSON([]byte("\"é\u009b\""))), `"é\u009b"`},
	})
}

func TestShellJoinQuotesSpecialCharacters(t *testing.T) {
	assertStrings(t, [][2]string{
		{ShellJoin("peek", "orders.dlq", ""), "peek orders.dlq ''"},
		{ShellJoin("it's $HOME"), `'it'\''s $HOME'`},
		{ShellJoin("a\n'"), `$'a\x0a\x27'`},
	})
}

func TestFormatFunctionsRoundAndAddUnits(t *testing.T) {
	assertStrings(t, [][2]string{
		{FormatCount(811999.6), "812,000"},
		{FormatPlural(1, "queue"), "1 queue"},
		{FormatPlural(0, "queue"), "0 queues"},
		{FormatBytes(2048), "2.0 KiB"},
		{FormatRate(0.126), "0.13/s"},
		{FormatRate(1.26), "1.3/s"},
		{FormatRate(1200.4), "1,200/s"},
		{FormatSeconds(-1), "0s"},
		{FormatSeconds(59.6), "1m"},
		{FormatSeconds(270), "4m30s"},
		{FormatDuration(47 * time.Hour), "47h"},
		{FormatDuration(76 * time.Hour), "3d4h"},
		{FormatOptional(nil, FormatRate), "-"},
		{FormatList([]string{"a", "b", "c"}, 2), "a, b and 1 more"},
		{FormatCount(RoundUp(4100)), "6,000"},
		{Truncate("订单队列", 4), "订单队列"},
		{Truncate("订单队列", 3), "订单…"},
	})
}

func TestMatchGlobMatchesSlashesAndLiteralNames(t *testing.T) {
	for patternAndName, expected := range map[[2]string]bool{{"orders*", "orders/eu"}: true, {"a[", "a["}: true, {"a?", "abc"}: false} {
		if actual := MatchGlob(patternAndName[0], patternAndName[1]); actual != expected {
			t.Errorf("MatchGlob(%q) = %t, expected %t", patternAndName, actual, expected)
		}
	}
	if ValidateGlob("a[") == nil {
		t.Error("ValidateGlob accepted an unclosed bracket")
	}
}

func TestReadLinesSkipsBlankLinesAndEnforcesLimit(t *testing.T) {
	var lines []string
	for line, err := range ReadLines(strings.NewReader("\ufeffa\r\n\n b\n"+strings.Repeat("x", 20)), 10) {
		lines = append(lines, fmt.Sprintf("%d:%s:%t", line.Number, line.Bytes, err != nil))
	}
	assertStrings(t, [][2]string{{strings.Join(lines, " "), "1:a:false 3:b:false 4::true"}})
}

func TestWriteTableAlignsByDisplayWidth(t *testing.T) {
	var output strings.Builder
	WriteTable(&output, []string{"NAME", ">N"}, [][]string{{"订单", "100"}, {"\n", "2"}})
	assertStrings(t, [][2]string{{output.String(), "NAME    N\n订单  100\n\\n      2\n"}})
}
