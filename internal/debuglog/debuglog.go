// Package debuglog writes the lines that --debug shows.
package debuglog

import "log/slog"

// IgnoreError logs err, unless it is nil, as an error that the caller does not act on. operation says what failed.
func IgnoreError(operation string, err error) {
	if err != nil {
		slog.Debug("ignored error", "operation", operation, "error", err)
	}
}
