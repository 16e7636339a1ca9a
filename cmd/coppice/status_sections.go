package main

import (
	"bytes"
	"encoding/json"
)

var statusPrinters = map[string]func(*environment, json.RawMessage) error{}

// registerStatus gives `coppice status` the printer for a section, under the name that the part uses for it in the
// broker. Each part's file calls it from init. A printer writes its own heading, and nothing when there is nothing to tell.
func registerStatus[Section any](name string, printer func(*environment, Section) error) {
	statusPrinters[name] = func(env *environment, text json.RawMessage) error {
		var section Section
		if err := json.Unmarshal(text, &section); err != nil {
			return err
		}
		return printer(env, section)
	}
}

// printStatusSection sets a section off by a blank line, if there is anything to say of it.
func printStatusSection(env *environment, name string, section json.RawMessage) error {
	var text bytes.Buffer
	buffered := &environment{stdout: &text, stderr: env.stderr}
	var failure struct {
		Error string `json:"error"`
	}
	if json.Unmarshal(section, &failure) == nil && failure.Error != "" {
		buffered.printf("No status of %s: %s\n", harmless(name), harmless(failure.Error))
	} else if printer := statusPrinters[name]; printer == nil {
		buffered.printf("%s: %s\n", harmless(name), harmless(string(section))) // a newer broker may have parts that this binary lacks
	} else if err := printer(buffered, section); err != nil {
		return err
	}
	if trimmed := bytes.Trim(text.Bytes(), "\n"); len(trimmed) > 0 {
		env.printf("\n%s\n", trimmed)
	}
	return nil
}
