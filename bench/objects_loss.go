package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

func init() {
	register("objects-loss", "a document of 1 MiB under packet loss, beside an HTTP download (Linux, root, nftables, curl)", inObjectLab(objectsLoss))
}

// The two ends of each link, from the range set aside for benchmarks. Both are inside network namespaces of the benchmark's own, which lead nowhere else.
const lossyHome, lossyFar = "198.18.0.1", "198.18.0.2"

// objectsLoss gives each rate COPPICE_LOSS_TIME, three minutes by default. The rates run side by side, since they mostly wait.
func objectsLoss(ctx context.Context, lab *objectLab) error {
	if os.Getuid() != 0 {
		fmt.Println("skipped: making network namespaces needs root")
		return nil
	}
	limit, err := time.ParseDuration(cmp.Or(os.Getenv("COPPICE_LOSS_TIME"), "3m"))
	if err != nil {
		return err
	}
	if err := objectFile(filepath.Join(lab.folder, "doc"), 1<<20); err != nil {
		return err
	}
	percents := []int{10, 30, 60}
	results := make([]string, len(percents))
	var all errgroup.Group
	for i, percent := range percents {
		all.Go(func() error {
			_, err := lab.measure(func(scope *objectLab) (_ float64, err error) {
				link := lossyLink{scope, fmt.Sprintf("coppice-%d-%d-", os.Getpid(), percent), filepath.Join(lab.folder, "doc")}
				results[i], err = link.race(ctx, percent, limit)
				return 0, err
			})
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	for i, percent := range percents {
		fmt.Printf("%d%% of packets lost each way: %s\n", percent, results[i])
	}
	return nil
}

// A lossyLink is two namespaces, "home" and "far", and a cable between them.
type lossyLink struct {
	*objectLab
	prefix, document string
}

func (l lossyLink) in(end string, command ...string) []string {
	return append([]string{"ip", "netns", "exec", l.prefix + end}, command...)
}

func (l lossyLink) build(ctx context.Context, percent int) error {
	for _, end := range []string{"home", "far"} {
		if err := objectRun(ctx, "ip", "netns", "add", l.prefix+end); err != nil {
			return err
		}
		l.undo = append(l.undo, func() { _ = objectRun(context.WithoutCancel(ctx), "ip", "netns", "delete", l.prefix+end) })
	}
	err := objectRun(ctx, l.in("home", "ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", l.prefix+"far")...)
	for end, address := range map[string]string{"home": lossyHome, "far": lossyFar} {
		for _, command := range [][]string{
			// Without segmentation offload, what is dropped is one packet and not a burst of them.
			{"ip", "link", "set", "cable", "gso_max_segs", "1", "up"},
			{"ip", "link", "set", "lo", "up"},
			{"ip", "address", "add", address + "/30", "dev", "cable"},
			{"nft", fmt.Sprintf(`add table ip loss { chain in { type filter hook input priority 0; iifname "cable" numgen random mod 100 < %d drop; }; }`, percent)},
		} {
			err = errors.Join(err, objectRun(ctx, l.in(end, command...)...))
		}
	}
	return err
}

// race starts Coppice and one HTTP download together. Coppice's time includes making its link.
func (l lossyLink) race(ctx context.Context, percent int, limit time.Duration) (string, error) {
	if err := l.build(ctx, percent); err != nil {
		return "", err
	}
	coppice := func(end string, args ...string) []string { return l.in(end, append([]string{l.binary}, args...)...) }
	serve := func(end string, first []string, args ...string) error {
		if _, err := l.background(ctx, coppice(end, append([]string{"serve", "--site", end, "--data", filepath.Join(l.folder, end)}, args...)...)...); err != nil {
			return err
		}
		return objectRetry(ctx, func() error { return objectRun(ctx, coppice(end, first...)...) })
	}
	put := []string{"object", "put", l.document, "--label", "bench"}
	if err := serve("home", put, "--listen", "0.0.0.0:4222", "--http", lossyHome+":8080", "--allow-anonymous"); err != nil {
		return "", err
	}
	if err := serve("far", []string{"object", "follow", "--label", "bench"}, "--peer", "nats://"+lossyHome+":4222"); err != nil {
		return "", err
	}

	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	overHTTP := make(chan string)
	go func() {
		out := filepath.Join(l.folder, "over-http")
		overHTTP <- l.outcome(bounded, out, l.in("far", "curl", "-sSf", "--noproxy", "*", "-o", out, "http://"+lossyHome+":8080/objects/doc"))
	}()
	out := filepath.Join(l.folder, "over-coppice")
	result := l.outcome(bounded, out, coppice("far", "object", "get", "doc", "--wait", "-o", out))
	return fmt.Sprintf("Coppice %s; HTTP %s", result, <-overHTTP), nil
}

func (l lossyLink) outcome(ctx context.Context, out string, command []string) string {
	began := time.Now()
	err := objectRun(ctx, command...)
	took := time.Since(began).Round(100 * time.Millisecond)
	got, _ := os.ReadFile(out)
	want, _ := os.ReadFile(l.document)
	switch {
	case err == nil && bytes.Equal(got, want):
		return fmt.Sprint("whole in ", took)
	case err == nil:
		return "gave the wrong bytes"
	case ctx.Err() != nil:
		return fmt.Sprint("unfinished after ", took)
	}
	reason := strings.TrimSpace(err.Error())
	return fmt.Sprintf("failed after %v (%s)", took, reason[strings.LastIndex(reason, ": ")+2:])
}
