package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestTheNodeTakerAndResponderOutliveARestart(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	succeed(t, "interest", "add", "jobs", "true", "--queue", "-s", n.url)
	taker := startNodeExample(t, "taker.js", n)
	startNodeExample(t, "responder.js", n)
	c := n.connect()
	for _, id := range []int{1, 2} {
		job := fmt.Sprintf(`{"id":%d,"city":"Cork","weight":4}`, id)
		succeed(t, "pub", `{"city":"Lyon"}`, "-s", n.url)
		succeed(t, "pub", job, "-s", n.url)
		testkit.Eventually(t, "the job to be done", func() bool {
			all, err := c.Durables(t.Context())
			return strings.HasSuffix(taker.stdout.String(), job+"\n") && err == nil && all[0].Unacked == 0
		})
		testkit.Eventually(t, "a quote", func() bool {
			answer, _ := c.Ask(t.Context(), []byte(job), nil)
			return string(answer.Payload) == `{"price":12}`
		})
		if id == 1 {
			n.restart()
		}
	}
	if got := succeed(t, "status", "-s", n.url); !strings.Contains(got, "no taker wants 2 jobs, of which the oldest has waited") || len(taker.stdout.lines()) != 2 {
		t.Errorf("the taker printed %q, and status %s", taker.stdout.lines(), got)
	}
	if got := succeed(t, "take", "jobs", `city == "Lyon"`, "--count", "2", "-s", n.url); got != strings.Repeat(`{"city":"Lyon"}`+"\n", 2) {
		t.Errorf("take printed %q", got)
	}
	durableFails(t, 1, "no filter matches", "ask", `{"city":"Lyon"}`, "-s", n.url)
	durableFails(t, 1, "there is no queue", "take", "job", "-s", n.url)
	durableFails(t, 2, "bad filter", "take", "jobs", "weight <", "-s", n.url)
}

const (
	takerAckWait  = 2 * time.Second
	takerKeys     = 24
	takerVariable = "COPPICE_TEST_TAKER"
)

// A takerEvent is a line that a taker's process prints. Times are those of the machine's clock.
type takerEvent struct {
	What     string
	N, Count int
	At       time.Time
	// Until is when a job that was got is the taker's no longer.
	Until time.Time
}

// TestBeATaker is the process that the next test starts and kills.
func TestBeATaker(t *testing.T) {
	url, filter, _ := strings.Cut(os.Getenv(takerVariable), " ")
	if url == "" {
		t.Skip("another test runs this one")
	}
	c, err := client.Connect(url)
	testkit.Must(t, err)
	ctx := context.Background()
	taker, err := c.Take(ctx, client.DurableName{Name: "jobs"}, filter)
	testkit.Must(t, err)
	for out := json.NewEncoder(os.Stdout); ; {
		job, err := taker.Next(ctx)
		testkit.Must(t, err)
		e := takerEvent{Count: job.Count, Until: job.Until}
		testkit.Must(t, json.Unmarshal(job.Payload, &e))
		say := func(what string) { e.What, e.At = what, time.Now(); testkit.Must(t, out.Encode(e)) }
		say("got")
		<-time.After(rand.N(5 * time.Millisecond)) // the work
		if rand.IntN(10) == 0 {
			say("handed back")
			_ = taker.Retry(ctx, job, 0)
		} else if say("done"); taker.Ack(ctx, job) == nil {
			say("confirmed")
		}
	}
}

func TestJobsOutliveTheirTakersTheBrokerAndTheLeaseHolder(t *testing.T) {
	t.Parallel()
	for _, clustered := range []bool{false, true} {
		t.Run(fmt.Sprint("clustered ", clustered), func(t *testing.T) {
			t.Parallel()
			kills := 2
			if testkit.Long() {
				kills = 20
			} else if clustered {
				kills = 1
			}
			if clustered {
				l := startSite(t, "ping_interval: 30s")
				url := strings.Join([]string{l.nodes[0].url, l.nodes[1].url, l.nodes[2].url}, ",")
				killUnderAQueue(t, l.admin, url, kills, func() { l.nodes[l.holder()].restart() })
			} else {
				n := serve(t, "--retain", "1h")
				killUnderAQueue(t, n.connect(), n.url, kills, n.restart)
			}
		})
	}
}

func killUnderAQueue(t *testing.T, c *client.Client, url string, kills int, kill func()) {
	const jobsPerKill = 600
	_, err := c.AddDurable(testkit.Context(t), client.Durable{
		Name: "jobs", Filter: "n >= 0", Queue: true, OrderBy: "key", AckWait: client.Duration(takerAckWait), MaxDeliver: -1,
	})
	testkit.Must(t, err)
	filters := []string{"n >= 0", "key < 16", "key >= 8", "size == 0", "size == 1"}
	var all []*process
	launch := func(filter string) *process {
		cmd := exec.Command(os.Args[0], "-test.run=^TestBeATaker$", "-test.timeout=0")
		cmd.Env = append(os.Environ(), takerVariable+"="+url+" "+filter)
		all = append(all, startCommand(t, cmd))
		return all[len(all)-1]
	}
	var takers []*process
	for _, filter := range filters {
		takers = append(takers, launch(filter))
	}
	confirms := func(more int) {
		count := func() (confirmed int) {
			for _, p := range all {
				confirmed += strings.Count(p.stdout.String(), "confirmed")
			}
			return confirmed
		}
		want := count() + more
		testkit.Eventually(t, "more jobs to be done", func() bool { return count() >= want })
	}
	published := 0
	publish := func() {
		var jobs []string
		for n := published; n < published+jobsPerKill; n++ {
			jobs = append(jobs, fmt.Sprintf(`{"n":%d,"key":%d,"size":%d}`, n, n%takerKeys, n/7%2))
		}
		testkit.Eventually(t, "the jobs to be stored", func() bool { return publishWithIDs(t, c, published, jobs) })
		published += jobsPerKill
	}
	for round := range kills {
		publish()
		confirms(20)
		victim := round % len(takers)
		takers[victim].kill()
		takers[victim] = launch(filters[victim])
		publish()
		confirms(20)
		kill()
	}
	for left := published + 1; left > 0; {
		testkit.Eventually(t, fmt.Sprint("fewer than ", left, " jobs to be left"), func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			queues, err := c.Durables(ctx)
			if err != nil || jobsLeft(queues[0]) >= left {
				return false
			}
			left = jobsLeft(queues[0])
			return true
		})
	}
	testkit.Eventually(t, "every job to have been done", func() bool {
		holds, _ := takerHolds(all)
		done := map[uint64]bool{}
		for _, h := range holds {
			if h.Done {
				done[h.Job] = true
			}
		}
		return len(done) == published
	})
	holds, jobs := takerHolds(all)
	for _, v := range history.Check(&history.Round{Queues: []*history.Queue{{Name: "jobs", Ordered: true, Holds: holds}}}) {
		t.Error(v)
	}
	t.Logf("%d jobs, and %d further deliveries", jobs, len(holds)-jobs)
}

// jobsLeft counts one more for a queue that the broker is still reading.
func jobsLeft(d client.DurableInfo) int {
	return int(d.Waiting+d.Unacked+d.Behind) + one(d.Queue && d.Taking == nil)
}

func takerHolds(takers []*process) (holds []*history.Hold, jobs int) {
	seen := map[int]bool{}
	for i, p := range takers {
		var h *history.Hold
		for lines := bufio.NewScanner(strings.NewReader(p.stdout.String())); lines.Scan(); {
			var e takerEvent
			switch _ = json.Unmarshal(lines.Bytes(), &e); e.What {
			case "got":
				h = holdOf(fmt.Sprint("taker ", i), uint64(e.N+1), e.Count, e.At, e.Until, takerAckWait)
				h.Key = e.N % takerKeys
				holds, seen[e.N] = append(holds, h), true
			case "done", "handed back":
				h.LetGo, h.Done = e.At, e.What == "done"
			case "confirmed":
				h.Confirmed = e.At
			}
		}
	}
	return holds, len(seen)
}

// holdOf allows for the broker's time, which begins as it sends the job, and so ends a little sooner than the taker's.
func holdOf(taker string, job uint64, count int, got, until time.Time, ackWait time.Duration) *history.Hold {
	return &history.Hold{Job: job, Count: count, Taker: taker, Got: got, Lasts: until.Sub(got) - ackWait/2}
}

func TestTakeLosesNoJobToAReaderThatEnds(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells the writer of a pipe how much is unread")
	}
	n := serve(t, "--retain", "1h")
	succeed(t, "interest", "add", "jobs", "true", "--queue", "--ack-wait", "1h", "-s", n.url)
	durablePub(t, n, 0, 100)
	reader, writer, err := os.Pipe()
	testkit.Must(t, err)
	take := exec.Command(binary, "take", "jobs", "-s", n.url)
	take.Stdout = writer
	testkit.Must(t, errors.Join(take.Start(), writer.Close()))
	first, err := bufio.NewReader(reader).ReadString('\n')
	testkit.Must(t, errors.Join(err, reader.Close()))
	if take.Wait() == nil {
		t.Error("take did not report the broken pipe")
	}
	rest := succeed(t, "take", "jobs", "--count", "99", "-s", n.url)
	if first+rest != durableLines(0, 100) {
		t.Errorf("the takers got %q and %q", first, rest)
	}
}
