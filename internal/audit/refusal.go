package audit

import (
	"cmp"
	"strings"
)

// FormatRefusal returns the result that the timeline shows for an action that guard refused.
func FormatRefusal(guard, message string) string { return guard + ": " + message }

// migrateRefusal returns a refusal record with Summary, Guard and RefusalMessage as separate fields.
// The first release stored "SUMMARY\nGUARD: MESSAGE" in Summary, and its oldest records have no Guard.
func migrateRefusal(record Record) Record {
	if record.RefusalMessage != "" {
		return record
	}
	summary, result, _ := strings.Cut(record.Summary, "\n")
	guard, message, _ := strings.Cut(result, ": ")
	record.Summary, record.Guard, record.RefusalMessage = summary, cmp.Or(record.Guard, guard), message
	return record
}
