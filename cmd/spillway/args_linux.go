package main

import (
	"os"
	"strings"
	"unsafe"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// copyAndRedactArgs returns a copy of the arguments, and removes passwords from the originals, which ps shows.
// On Linux, os.Args points to the memory of the original arguments.
func copyAndRedactArgs() []string {
	args := make([]string, len(os.Args)-1)
	for i, arg := range os.Args[1:] {
		args[i] = strings.Clone(arg)
		if hidden := endpoint.HidePasswords(args[i]); hidden != args[i] {
			shown := unsafe.Slice(unsafe.StringData(arg), len(arg))
			clear(shown[copy(shown, hidden):])
		}
	}
	return args
}
