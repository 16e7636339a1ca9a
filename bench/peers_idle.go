package main

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

func init() {
	register("idle", "how soon the coppice binary is ready, and what it takes while idle", printing(idleFigures))
}

func idleFigures(ctx context.Context) ([]figure, error) {
	program, err := buildCoppice(ctx)
	if err != nil {
		return nil, err
	}
	ready, err := inTurns(5, func() (float64, error) {
		y, err := newYard()
		if err != nil {
			return 0, err
		}
		defer y.close()
		began := time.Now()
		_, err = serveCoppice(ctx, y, program, nil)
		return time.Since(began).Seconds(), err
	})
	if err != nil {
		return nil, err
	}
	y, err := newYard()
	if err != nil {
		return nil, err
	}
	defer y.close()
	s, err := serveCoppice(ctx, y, program, nil)
	if err != nil {
		return nil, err
	}
	before, err := usageAfter(ctx, s.pid, *peerTurn)
	if err != nil {
		return nil, err
	}
	watch := 15 * *peerTurn
	after, err := usageAfter(ctx, s.pid, watch)
	if err != nil {
		return nil, err
	}
	return []figure{
		{"Seconds from starting to the first answer", ready[0], bound{1, true}},
		{"Idle: percent of a core", 100 * (after.CPUTime() - before.CPUTime()) / watch.Seconds(), bound{1, true}},
		{"Idle: MiB resident", float64(after.ResidentMemory()) / (1 << 20), bound{50, true}},
	}, nil
}

func usageAfter(ctx context.Context, pid int, wait time.Duration) (procfs.ProcStat, error) {
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		return procfs.ProcStat{}, ctx.Err()
	}
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, fmt.Errorf("an idle broker is watched through Linux's /proc: %w", err)
	}
	return process.Stat()
}
