package main

import (
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { registerStatus("sources", printSources) }

func printSources(env *environment, all []wire.SourceStatus) error {
	env.printf("Streams sorted:\n")
	t := env.newTable("STREAM", "WHERE", "SEQUENCE", "STORED", "LAG", "GAPS", "LOST")
	for _, s := range all {
		where, stored := "here", "-"
		if s.Attached {
			where = "attached"
		} else if s.Sequence == 0 && s.Waiting != "" {
			where = "-"
		}
		if !s.Time.IsZero() {
			stored = s.Time.Format(time.RFC3339)
		}
		t.row(s.Stream, where, s.Sequence, stored, s.Lag, s.Gaps, s.Lost)
	}
	err := t.flush()
	for _, s := range all {
		if s.Waiting != "" {
			env.printf("%s is waiting: %s\n", harmless(s.Stream), harmless(s.Waiting))
		} else if s.History {
			env.printf("%s: its history is being taken in\n", harmless(s.Stream))
		}
		if s.Replaced > 0 {
			env.printf("%s: %d values were replaced before they could be read\n", harmless(s.Stream), s.Replaced)
		}
	}
	return err
}
