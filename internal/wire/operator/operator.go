// Package operator has the requests and replies that only the commands and the console need: reports, and rare chores. Their
// JSON is promised, and keeping them out of package client saves promising each a second time in Go.
package operator

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// A Caller makes requests of a broker, as a *client.Client does.
type Caller interface {
	Call(ctx context.Context, subject string, request, reply any) error
}

func call[Reply any](ctx context.Context, c Caller, subject string, request any) (reply Reply, err error) {
	err = c.Call(ctx, subject, request, &reply)
	return reply, err
}

// History returns the latest rewrites of a space's tree.
func History(ctx context.Context, c Caller, space wire.Space) (wire.History, error) {
	return call[wire.History](ctx, c, wire.HistorySubject, wire.SpaceRequest{Space: space})
}

// Plan returns the rewrites that the policies are heading for, and makes none of them.
func Plan(ctx context.Context, c Caller, request wire.PlanRequest) (wire.History, error) {
	return call[wire.History](ctx, c, wire.PlanSubject, request)
}

// Fields returns the fields seen in a space's traffic.
func Fields(ctx context.Context, c Caller, space wire.Space) (wire.Catalogue, error) {
	return call[wire.Catalogue](ctx, c, wire.FieldsSubject, wire.FieldsRequest{Space: space})
}

// Explain says how a filter would be served, what looks wrong with it, and why a message does or does not match it.
func Explain(ctx context.Context, c Caller, request wire.ExplainRequest) (wire.Explanation, error) {
	return call[wire.Explanation](ctx, c, wire.ExplainSubject, request)
}

// Type returns an encoded descriptor set that has a Protobuf type of the broker's.
func Type(ctx context.Context, c Caller, name string) ([]byte, error) {
	reply, err := call[wire.TypeReply](ctx, c, wire.TypeSubject, wire.TypeRequest{Name: name})
	return reply.DescriptorSet, err
}

// Agreement returns a commitment between sites as a WS-Agreement document.
func Agreement(ctx context.Context, c Caller, id string) (string, error) {
	agreement, err := call[wire.Agreement](ctx, c, wire.AgreementSubject, wire.Named{ID: id})
	return agreement.Document, err
}

// EndCommitment ends a commitment between sites.
func EndCommitment(ctx context.Context, c Caller, id string) error {
	_, err := call[wire.Empty](ctx, c, wire.EndCommitmentSubject, wire.Named{ID: id})
	return err
}

// Reprice sets the price of a commitment that the site gives, in credits an hour.
func Reprice(ctx context.Context, c Caller, id string, price float64) error {
	_, err := call[wire.Empty](ctx, c, wire.RepriceSubject, wire.Reprice{ID: id, Price: &price})
	return err
}
