// Sluice is a message broker with durable queues, for MQTT and HTTP.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/bench"
	"github.com/sluice/sluice/cmd/sluice/commands"
	"github.com/sluice/sluice/cmd/sluice/serve"
)

func main() {
	version := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	root := &cobra.Command{
		Use: "sluice", Short: "A message broker with durable queues, for MQTT and HTTP",
		Example: `  sluice serve
  sluice queue create orders --subscriptions 'orders/#'
  sluice publish orders/eu '{"id": 7}'
  sluice consume orders`,
		Version: version, SilenceUsage: true, SilenceErrors: true,
	}
	root.AddCommand(serve.Command(version), bench.Command(), versionCommand(version))
	commands.Add(root)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "sluice:", err)
		os.Exit(commands.ExitCode(err))
	}
}

func versionCommand(version string) *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print this program's version", Example: "  sluice version --json", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.Run = func(*cobra.Command, []string) {
		if *asJSON {
			fmt.Printf("{\"version\": %q}\n", version)
		} else {
			fmt.Println("sluice", version)
		}
	}
	return command
}
