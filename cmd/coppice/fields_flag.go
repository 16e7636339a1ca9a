package main

import (
	"fmt"
	"strings"

	"github.com/coppice-mq/coppice/filter"
)

// A fieldsFlag takes fields as a filter spells them, one at a time or with commas between them.
type fieldsFlag []string

func (f *fieldsFlag) String() string { return strings.Join(*f, ",") }
func (f *fieldsFlag) Type() string   { return "stringArray" }

// Set splits at each comma that follows a whole field, so one inside quotes stays.
func (f *fieldsFlag) Set(text string) (err error) {
	field := ""
	for piece := range strings.SplitSeq(text, ",") {
		field += piece
		if _, err = filter.ParseField(field); err != nil {
			field += ","
			continue
		}
		*f, field = append(*f, strings.TrimSpace(field)), ""
	}
	if err != nil {
		return fmt.Errorf("it is not a field: %w", err)
	}
	return nil
}

func checkSelected(fields []string) error {
	if _, err := brokerMayAllow.Select(fields...); err != nil {
		return usagef("--select: %w", err)
	}
	return nil
}
