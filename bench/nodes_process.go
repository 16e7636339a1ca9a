package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/broker"
)

// nodeVariable holds a broker's config. With it set, this program is that broker, so that its costs are its own.
const nodeVariable = "COPPICE_BENCH_NODE"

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
	if err := yaml.Unmarshal([]byte(text), &config); err != nil {
		return err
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
	cmd       *exec.Cmd
	stdin     io.Closer
	stdout    io.Reader
	url, http string
}

// startNodeProcesses runs a broker, or a cluster. The caller stops what it returns, even with an error.
func startNodeProcesses(ctx context.Context, count int, retain string) (nodes []*nodeProcess, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	routes := make([]string, count)
	for i := range routes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		routes[i] = listener.Addr().String()
		listener.Close()
	}
	for i, route := range routes {
		config := fmt.Sprintf("listen: 127.0.0.1:0\nhttp: 127.0.0.1:0\nretain: %s\n", retain)
		if count > 1 {
			config += fmt.Sprintf("nats: {config: 'server_name: n%d, cluster {name: c, listen: %s, routes: [nats://%s]}'}", i, route, strings.Join(routes, ", nats://"))
		}
		n := &nodeProcess{cmd: exec.CommandContext(ctx, self)}
		n.cmd.Env, n.cmd.Stderr = append(os.Environ(), nodeVariable+"="+config), os.Stderr
		if n.stdin, err = n.cmd.StdinPipe(); err != nil {
			return nodes, err
		}
		if n.stdout, err = n.cmd.StdoutPipe(); err != nil {
			return nodes, err
		}
		if err := n.cmd.Start(); err != nil {
			return nodes, err
		}
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		if _, err := fmt.Fscan(n.stdout, &n.url, &n.http); err != nil {
			return nodes, fmt.Errorf("a node did not start: %w", err)
		}
	}
	return nodes, nil
}

func (n *nodeProcess) stop() {
	n.stdin.Close()
	_ = n.cmd.Wait() // a node that fails has said why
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
