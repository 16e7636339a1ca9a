package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() { registerStatus("retention", printRetention) }

func printDurables(env *environment, all []client.DurableInfo) error {
	if len(all) == 0 {
		return nil
	}
	t := env.newTable("NAME", "STREAM", "WAITING", "UNACKED", "BEHIND", "OLDEST", "DROPPED", "DEAD", "QUOTA", "WHEN FULL", "FILTER")
	for _, d := range all {
		quota := fmt.Sprintf("%d, %v", d.MaxMessages, wire.Size(d.MaxBytes))
		t.row(d.Name, cmp.Or(d.ToStream, d.Stream), d.Waiting, d.Unacked, d.Behind, ageOf(d.Oldest), d.Dropped, d.Dead, quota, d.WhenFull, clip(d.Filter, 80))
	}
	err := t.flush()
	for _, d := range all {
		if d.Queue {
			printTaking(env, d)
		}
		if d.Expired > 0 {
			env.printf("%s: %d messages left the retained stream while it was behind\n", d.Name, d.Expired)
		}
		if d.Blocked != "" {
			env.printf("%s: not forwarding to %s: %s\n", d.Name, harmless(d.To), harmless(d.Blocked))
		}
		if d.Suspended != "" {
			env.printf("%s: %s\n", d.Name, harmless(d.Suspended))
		}
	}
	return err
}

func ageOf(since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return max(time.Since(since), 0).Round(time.Second).String()
}

func printTaking(env *environment, d client.DurableInfo) {
	kind := "a queue"
	if d.OrderBy != "" {
		kind += " ordered by " + harmless(d.OrderBy)
	}
	taking := d.Taking
	if taking == nil {
		env.printf("%s: %s, which the broker is still reading\n", d.Name, kind)
		return
	}
	env.printf("%s: %s, with %s", d.Name, kind, countOf(taking.Takers, "taker"))
	if taking.Unwanted > 0 {
		env.printf("; no taker wants %s, of which the oldest has waited %s", countOf(taking.Unwanted, "job"), ageOf(taking.UnwantedSince))
	}
	if taking.Keyless > 0 {
		env.printf("; %s lacked that field, and such jobs go one at a time", countOf(int(taking.Keyless), "job")) //nolint:gosec // a count
	}
	env.printf("\n")
}

func printRetention(env *environment, status operator.RetentionStatus) error {
	if in := status.Inbox; in != nil {
		limit, sync := "", "synced before each acknowledgement"
		if in.MaxBytes > 0 {
			limit = fmt.Sprint(" or ", wire.Size(in.MaxBytes))
		}
		if !in.Synced {
			sync = "synced at intervals"
		}
		env.printf("Retention: %v%s, %s\n", in.Retain, limit, sync)
		if in.Refusing != "" {
			env.printf("REFUSING PUBLISHES: %s\n", in.Refusing)
		}
		t := env.newTable()
		t.row("retained", in.Messages, wire.Size(in.Bytes)) //nolint:gosec // bytes on a disk
		t.row("rejected", in.Rejected, "kept for 'coppice rejected'")
		t.row("outran", in.Outran, "had no reply subject, and were refused or not confirmed")
		t.row("refused", in.Refused, "found the disk full")
		t.row("expired", in.Expired, "left the stream unsorted")
		if err := t.flush(); err != nil {
			return err
		}
	}
	env.printf("\nDurable interests: %d", status.Total)
	if len(status.Durables) < status.Total {
		env.printf(", of which the first %d ('coppice interest ls' lists all)", len(status.Durables))
	}
	env.printf("\n")
	return printDurables(env, status.Durables)
}
