package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manualCommand writes the documents that are made from the commands themselves.
func manualCommand(root *cobra.Command) *cobra.Command {
	return &cobra.Command{Use: "manual [FOLDER]", Hidden: true, Args: cobra.MaximumNArgs(1),
		Short: "Print the command reference, or write man pages into a folder",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				_, err := os.Stdout.Write(reference(root))
				return err
			}
			if err := os.MkdirAll(filepath.Clean(args[0]), 0o755); err != nil {
				return err
			}
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Spillway " + release(), Manual: "Spillway"}, args[0])
		}}
}

func reference(root *cobra.Command) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "# Commands\n\n<!-- Made by `make docs`; edit the commands, not this page. -->\n\nEvery command takes these flags.\n\n```\n%s```\n", root.PersistentFlags().FlagUsages())
	var walk func(*cobra.Command)
	walk = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if cmd.Example != "" {
				fmt.Fprintf(&b, "\n## %s\n\n`%s`\n\n%s\n\n```sh\n%s\n```\n", strings.TrimPrefix(cmd.CommandPath(), "spillway "),
					strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.Long, strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
				if flags := cmd.LocalNonPersistentFlags().FlagUsages(); flags != "" {
					fmt.Fprintf(&b, "\n```\n%s```\n", flags)
				}
			}
			walk(cmd)
		}
	}
	walk(root)
	return b.Bytes()
}
