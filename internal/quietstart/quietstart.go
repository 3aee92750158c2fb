// Package quietstart prevents Bubble Tea from querying the background colour of the terminal.
//
// Bubble Tea sends the query during package initialization, in every command, and blocks for 5 seconds if there is
// no reply. Spillway's colours work on any background, so the result is not needed. The query is skipped if TERM is "screen".
//
// This package must import only os, so that it is initialized before Bubble Tea. For that reason it cannot log errors.
package quietstart

import "os"

var originalTerm, wasSet = os.LookupEnv("TERM")

func init() { _ = os.Setenv("TERM", "screen") }

// RestoreEnvironment restores the original value of TERM. main must call it first.
func RestoreEnvironment() {
	if wasSet {
		_ = os.Setenv("TERM", originalTerm)
	} else {
		_ = os.Unsetenv("TERM")
	}
}
