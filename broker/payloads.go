package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coppice-mq/coppice/filter/protofile"
	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/cluster"
	"github.com/coppice-mq/coppice/internal/door/rules"
	"github.com/coppice-mq/coppice/internal/node"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/wire"
)

// PayloadsConfig has the Protobuf types, the media types of messages that name none, and the JSON Schemas.
type PayloadsConfig = rules.Config

// A PayloadType gives a media type to the messages of a subject, or with a header.
type PayloadType = rules.Type

// A PayloadSchema is a JSON Schema for the messages that a filter picks.
type PayloadSchema = rules.Schema

func (c Config) loadPayloads() (*rules.Set, error) { return rules.Load(c.Payloads, c.Limits.filter()) }

func (c Config) checkPayloads() error {
	_, err := c.loadPayloads()
	return err
}

// reloadPayloads changes the types before the rules that may name new ones.
func (b *Broker) reloadPayloads(config Config) error {
	next, err := config.loadPayloads()
	if err != nil {
		return err
	}
	types := b.node.Limits.Types
	kept := protofile.Digests(next.Files())
	for in := range protofile.Digests(types.Files()) {
		if kept[in] == "" {
			b.node.Log.Warn("a package of Protobuf types is gone, so its messages have no fields from now on, retained ones too", "package", in)
		}
	}
	if !protofile.Same(types.Files(), next.Files()) { // new types reset every watch
		types.Set(next.Files())
	}
	b.node.Door.SetRules(next)
	return nil
}

// nodePayloads is one node's part of the status.
type nodePayloads struct {
	Node string `json:"node"`
	wire.PayloadsStatus
}

const payloadsCall cluster.Call[wire.Empty, nodePayloads] = "payloads"

// servePayloads gives clients the Protobuf types, and reports the payloads that had no fields.
func servePayloads(n *node.Node) error {
	events := n.Sorters[wire.Events]
	own := func(context.Context, wire.Empty) (nodePayloads, error) {
		return nodePayloads{n.Name, wire.PayloadsStatus{Packages: protofile.Digests(n.Limits.Types.Files()), Opaque: events.Opaque()}}, nil
	}
	if n.Cluster != nil {
		payloadsCall.Answer(n.Cluster, own)
	}
	n.Metrics.MustRegister(opaqueCollector{events})
	n.Status("payloads", func(ctx context.Context, caller access.Caller) (any, error) {
		status, _ := own(ctx, wire.Empty{})
		if n.Cluster != nil {
			status.addPeers(ctx, n.Cluster)
		}
		if caller.Bound != nil { // the counts tell of traffic beyond a bound
			status.Opaque = nil
		}
		if len(status.Packages)+len(status.Opaque)+len(status.Warnings) == 0 {
			return nil, nil
		}
		return status.PayloadsStatus, nil
	})
	return n.Serve("payloads", "The Protobuf types", node.Handle(wire.TypeSubject, access.Publisher|access.Subscriber,
		func(_ context.Context, _ access.Caller, request wire.TypeRequest) (wire.TypeReply, error) {
			return describeType(n, request.Name)
		}))
}

func (p *nodePayloads) addPeers(ctx context.Context, nodes *cluster.Cluster) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	peers, _ := payloadsCall.AskAll(ctx, nodes, wire.Empty{}) // the totals of the status tell of a node that is silent
	for _, peer := range peers {
		for name, count := range peer.Opaque {
			p.Opaque[name] += count
		}
		p.Warnings = append(p.Warnings, protofile.Differences("node "+p.Node, p.Packages, "node "+peer.Node, peer.Packages)...)
	}
}

func describeType(n *node.Node, name string) (wire.TypeReply, error) {
	files, found := n.Limits.Types.Files(), n.Limits.Types.Find(name)
	if found == nil {
		return wire.TypeReply{}, wire.Errorf(wire.CodeNotFound, "at the broker, %v", protofile.NotFound(files, name))
	}
	var all []protoreflect.FileDescriptor
	files.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		all = append(all, file)
		return true
	})
	set := protofile.Set(all...) // an Any may hold a type of any of them
	if proto.Size(set) > n.Server.MaxPayload()/2 {
		set = protofile.Set(found.ParentFile())
	}
	encoded, err := proto.Marshal(set)
	if err != nil {
		return wire.TypeReply{}, fmt.Errorf("encode the types: %w", err)
	}
	return wire.TypeReply{DescriptorSet: encoded}, nil
}

var opaqueDesc = prometheus.NewDesc("coppice_messages_opaque_total", "Sorted messages whose payload had no fields.", []string{"type"}, nil)

type opaqueCollector struct{ events *sorter.Sorter }

func (opaqueCollector) Describe(out chan<- *prometheus.Desc) { out <- opaqueDesc }

func (c opaqueCollector) Collect(out chan<- prometheus.Metric) {
	for name, count := range c.events.Opaque() {
		out <- prometheus.MustNewConstMetric(opaqueDesc, prometheus.CounterValue, float64(count), name)
	}
}
