package text

import (
	"fmt"
	"io"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Printf is fmt.Fprintf that applies EscapeControlChars to each string and error in args. It ignores write errors.
func Printf(w io.Writer, format string, args ...any) {
	for i, arg := range args {
		switch v := arg.(type) {
		case string:
			args[i] = EscapeControlChars(v)
		case error:
			args[i] = EscapeControlChars(v.Error())
		}
	}
	_, _ = fmt.Fprintf(w, format, args...)
}

// WriteTable prints rows in aligned columns. A heading that starts with ">" aligns its column to the right.
func WriteTable(w io.Writer, headings []string, rows [][]string) {
	all := append([][]string{make([]string, len(headings))}, rows...)
	for i, h := range headings {
		all[0][i] = strings.TrimPrefix(h, ">")
	}
	widths := make([]int, len(headings))
	for _, row := range all {
		for i := range row {
			row[i] = EscapeControlChars(row[i])
			widths[i] = max(widths[i], ansi.StringWidth(row[i]))
		}
	}
	var b strings.Builder
	for _, row := range all {
		line := ""
		for i, cell := range row {
			pad := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell))
			if strings.HasPrefix(headings[i], ">") {
				line += pad + cell + "  "
			} else {
				line += cell + pad + "  "
			}
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	_, _ = io.WriteString(w, b.String())
}
