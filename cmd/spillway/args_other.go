//go:build !linux

package main

import "os"

func copyAndRedactArgs() []string { return os.Args[1:] }
