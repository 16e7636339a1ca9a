package client

import (
	"context"
	"io"

	"github.com/coppice-mq/coppice/internal/stream/backup"
	"github.com/coppice-mq/coppice/internal/wire"
)

// A BackedUp is one stream or bucket of a backup.
type BackedUp struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// Backup writes all of the site's state to out, while the site runs, in the form that 'coppice restore' takes. That
// includes the program's own streams and buckets. It needs the admin role. After an error, what was written is of no use.
func (c *Client) Backup(ctx context.Context, out io.Writer) ([]BackedUp, error) {
	var plan wire.BackupPlan
	if err := c.Call(ctx, wire.BackupSubject, wire.Empty{}, &plan); err != nil {
		return nil, err
	}
	var manifest backup.Manifest
	err := c.whileOnline(ctx, func(ctx context.Context) (err error) {
		manifest, err = backup.Write(ctx, c.nc, plan, out)
		return err
	})
	if err != nil {
		return nil, err
	}
	streams := make([]BackedUp, len(manifest.Streams))
	for i, s := range manifest.Streams {
		streams[i] = BackedUp{s.Name, s.Messages, s.Bytes}
	}
	return streams, nil
}
