package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() {
	registerStatus("nodes", printNodes)
	registerStatus("cut_off", printCutOffs)
	registerStatus("attached", printAttachment)
}

func printNodes(env *environment, nodes []operator.NodeStatus) error {
	env.printf("Nodes in reach: %d\n", len(nodes))
	t := env.newTable("NODE", "SORTED", "REJECTED", "DROPPED", "LEASE")
	for _, node := range nodes {
		lease := "-"
		if node.Holder {
			lease = "holder"
		}
		t.row(node.Name, node.Sorted, node.Rejected, node.Dropped, lease)
	}
	return t.flush()
}

func printCutOffs(env *environment, cutOffs []wire.CutOff) error {
	env.printf("Clients lately cut off: %d\n", len(cutOffs))
	t := env.newTable("WHEN", "NAME", "USER", "ADDRESS", "BYTES DROPPED", "REASON")
	for _, c := range cutOffs {
		t.row(c.Time.Local().Format(time.DateTime), cmp.Or(c.Name, "-"), cmp.Or(c.User, "-"), c.Address, c.DroppedBytes, c.Reason)
	}
	return t.flush()
}

func printAttachment(env *environment, attachment wire.Attachment) error {
	env.printf("Attached to: %s\n", harmless(cmp.Or(strings.Join(attachment.Servers, ", "), "nothing now; the broker keeps trying")))
	if len(attachment.From) > 0 {
		env.printf("Sorting from: %s\n", harmless(strings.Join(attachment.From, ", ")))
	}
	return nil
}
