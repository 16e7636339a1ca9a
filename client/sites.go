package client

import (
	"context"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Agreement returns a commitment between sites as a WS-Agreement document. Status lists their IDs. It needs the admin role.
func (c *Client) Agreement(ctx context.Context, id string) (string, error) {
	var agreement wire.Agreement
	err := c.call(ctx, wire.AgreementSubject, wire.Named{ID: id}, &agreement)
	return agreement.Document, err
}
