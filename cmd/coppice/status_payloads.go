package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { registerStatus("payloads", printPayloadsStatus) }

func printPayloadsStatus(env *environment, s wire.PayloadsStatus) error {
	if len(s.Packages) > 0 {
		var packages []string
		for _, name := range slices.Sorted(maps.Keys(s.Packages)) {
			packages = append(packages, cmp.Or(name, "(no package)"))
		}
		env.printf("Protobuf packages: %s\n", harmless(strings.Join(packages, ", ")))
	}
	for _, warning := range s.Warnings {
		env.printf("warning: %s; give every node the same --proto\n", harmless(warning))
	}
	if len(s.Opaque) == 0 {
		return nil
	}
	env.printf("Opaque payloads, matched by headers and subject alone:\n")
	t := env.newTable("TYPE", "MESSAGES")
	for _, name := range slices.Sorted(maps.Keys(s.Opaque)) {
		t.row(name, s.Opaque[name])
	}
	return t.flush()
}
