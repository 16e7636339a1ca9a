package main

import "encoding/json"

// statusPrinter prints one part's section of the broker's status for people,
// heading included. It prints nothing when there is nothing to tell.
type statusPrinter func(env *environment, section json.RawMessage) error

var statusPrinters = map[string]statusPrinter{}

// registerStatus gives `coppice status` the printer for a section, under the name
// that the part uses for it in the broker. Each part's file calls it from init.
func registerStatus(name string, printer statusPrinter) {
	statusPrinters[name] = printer
}
