package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

var (
	tracedCall = regexp.MustCompile(`^(\d+) +(?:(\w+)\(\d+<([^>]*)>|<\.\.\. (\w+) resumed>)`)
	tracedSeam = regexp.MustCompile(`", iov_len=\d+\}, \{iov_base="`)
	tracedBody = regexp.MustCompile(`body-(\d+)-`)
	tracedAck  = regexp.MustCompile(`MSG answer-(\d+)- `)
)

func TestNoAcknowledgementLeavesBeforeTheSyncThatCoversIt(t *testing.T) {
	t.Parallel()
	n, trace := serve(t, "--retain", "1h"), filepath.Join(t.TempDir(), "trace")
	tracer := startCommand(t, exec.Command(testkit.Tool(t, "strace"), "-f", "-y", "-s", "1000000", "-o", trace,
		"-e", "trace=write,writev,pwrite64,fsync,fdatasync", "-p", fmt.Sprint(n.cmd.Process.Pid)))
	tracer.says("attached")
	nc, err := nats.Connect(n.url)
	testkit.Must(t, err)
	defer nc.Close()
	sent, answers := 0, make(chan *nats.Msg, 1000)
	for _, together := range []int{1, 1, 5, 300, 1, 600} {
		for i := range together {
			_, err := nc.ChanSubscribe(fmt.Sprintf("answer-%d-", sent+i), answers)
			testkit.Must(t, err)
		}
		for range together {
			testkit.Must(t, nc.PublishRequest(wire.Inbox, fmt.Sprintf("answer-%d-", sent), fmt.Appendf(nil, "body-%d-", sent)))
			sent++
		}
		testkit.Eventually(t, "the acknowledgements", func() bool { return len(answers) == sent })
	}
	tracer.signal(syscall.SIGINT)
	tracer.wait()

	acknowledged, syncs := checkTrace(t, trace)
	if acknowledged != sent || syncs > sent/4 {
		t.Errorf("the trace has %d acknowledgements of %d, and %d syncs", acknowledged, sent, syncs)
	}
}

// checkTrace follows each message from its write to the stream's block, through a sync that began after that, to its answer.
func checkTrace(t *testing.T, trace string) (acknowledged, syncs int) {
	file, err := os.Open(trace)
	testkit.Must(t, err)
	defer file.Close()
	var written []string
	synced := map[string]bool{}
	onReturn := map[string]func(){} // by thread
	lines := bufio.NewScanner(file)
	for lines.Buffer(nil, 64<<20); lines.Scan(); {
		line := tracedSeam.ReplaceAllString(lines.Text(), "")
		call := tracedCall.FindStringSubmatch(line)
		if call == nil {
			continue
		}
		thread, name, path := call[1], call[2], call[3]
		switch block := strings.Contains(path, wire.InboxStream+"/msgs/") && strings.HasSuffix(path, ".blk"); {
		case block && strings.HasSuffix(name, "sync"):
			covered := written
			onReturn[thread] = func() {
				for syncs++; len(covered) > 0; covered = covered[1:] {
					synced[covered[0]] = true
				}
			}
		case block:
			onReturn[thread] = func() {
				for _, body := range tracedBody.FindAllStringSubmatch(line, -1) {
					written = append(written, body[1])
				}
			}
		case strings.HasPrefix(path, "socket:"):
			for _, ack := range tracedAck.FindAllStringSubmatch(line, -1) {
				if acknowledged++; !synced[ack[1]] {
					t.Fatalf("message %s was acknowledged before it was synced", ack[1])
				}
			}
		}
		if returned := onReturn[thread]; returned != nil && !strings.HasSuffix(line, "<unfinished ...>") {
			returned()
			delete(onReturn, thread)
		}
	}
	testkit.Must(t, lines.Err())
	return acknowledged, syncs
}
