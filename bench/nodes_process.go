package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/reflection"
)

// nodeVariable holds a broker's config. With it set, this program is that broker, so that its costs are its own.
const nodeVariable = "COPPICE_BENCH_NODE"

// logVariable, if set, has those brokers log to standard error.
const logVariable = "COPPICE_BENCH_LOG"

// profileVariable, if set, is a folder in which each of those brokers leaves a CPU profile.
const profileVariable = "COPPICE_BENCH_PROFILES"

func init() {
	if text := os.Getenv(nodeVariable); text != "" {
		if err := beNode(text); err != nil {
			fmt.Fprintln(os.Stderr, "node:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// beNode prints its URLs when it is ready, and runs until its standard input ends.
func beNode(text string) error {
	config := broker.Config{Log: slog.New(slog.DiscardHandler)}
	if os.Getenv(logVariable) != "" {
		config.Log = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("pid", os.Getpid())
	}
	if err := yaml.Unmarshal([]byte(text), &config); err != nil {
		return err
	}
	config.Reflection.Custom = []func(string) reflection.Policy{func(string) reflection.Policy { return new(costTree) }}
	if folder := os.Getenv(profileVariable); folder != "" {
		stopProfile, err := startProfile(filepath.Join(folder, fmt.Sprint(os.Getpid(), ".pprof")))
		if err != nil {
			return err
		}
		defer stopProfile()
	}
	b, err := broker.Start(context.Background(), config)
	if err != nil {
		return err
	}
	defer b.Close()
	fmt.Println(b.URL(), b.HTTPURL())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

type nodeProcess struct {
	config, data string
	cmd          *exec.Cmd
	stdin        io.Closer
	stdout       io.Reader
	url, http    string
	// monitor is the address at which a node of a cluster serves NATS's own figures.
	monitor string
}

// startNodeProcesses runs a broker, or a cluster, with more lines of config if given. The caller stops what it returns, even with an error.
func startNodeProcesses(ctx context.Context, count int, retain string, more ...string) (nodes []*nodeProcess, err error) {
	addresses := make([]string, 3*count)
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		addresses[i] = listener.Addr().String()
		listener.Close()
	}
	routes := addresses[count : 2*count]
	for i, route := range routes {
		n := new(nodeProcess)
		if n.data, err = os.MkdirTemp("", "coppice-bench"); err != nil {
			return nodes, err
		}
		n.config = fmt.Sprintf("listen: %s\nhttp: 127.0.0.1:0\ndata: %q\nretain: %s\n", addresses[i], n.data, retain)
		n.config += strings.Join(append(more, ""), "\n")
		if count > 1 {
			n.monitor = addresses[2*count+i]
			n.config += fmt.Sprintf("nats: {config: 'server_name: n%d, http: %s, cluster {name: c, listen: %s, routes: [nats://%s]}'}",
				i, n.monitor, route, strings.Join(routes, ", nats://"))
		}
		if err := n.start(ctx); err != nil {
			return nodes, errors.Join(err, os.Remove(n.data))
		}
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		if err := n.ready(); err != nil {
			return nodes, err
		}
	}
	return nodes, nil
}

func (n *nodeProcess) start(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	n.cmd = exec.CommandContext(ctx, self)
	n.cmd.Env, n.cmd.Stderr = append(os.Environ(), nodeVariable+"="+n.config), os.Stderr
	if n.stdin, err = n.cmd.StdinPipe(); err != nil {
		return err
	}
	if n.stdout, err = n.cmd.StdoutPipe(); err != nil {
		return err
	}
	return n.cmd.Start()
}

func (n *nodeProcess) ready() error {
	if _, err := fmt.Fscan(n.stdout, &n.url, &n.http); err != nil {
		return fmt.Errorf("a node did not start: %w", err)
	}
	return nil
}

func (n *nodeProcess) stop() {
	n.stdin.Close()
	_ = n.cmd.Wait()         // a node that fails has said why
	_ = os.RemoveAll(n.data) // it lies among the temporary files
}

func (n *nodeProcess) metric(name string) (float64, error) {
	response, err := http.Get(n.http + "/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if value, found := strings.CutPrefix(lines.Text(), name+" "); found {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, fmt.Errorf("the node has no metric %s", name)
}

func (n *nodeProcess) cpuSeconds() (float64, error) { return n.metric("process_cpu_seconds_total") }

// routedBytes returns the bytes of subjects, headers and payloads that the node has been sent by the others.
func (n *nodeProcess) routedBytes() (float64, error) {
	response, err := http.Get("http://" + n.monitor + "/routez")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var routez server.Routez
	err = json.NewDecoder(response.Body).Decode(&routez)
	total := 0.0
	for _, route := range routez.Routes {
		total += float64(route.InBytes)
	}
	return total, err
}
