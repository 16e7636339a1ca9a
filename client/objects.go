package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"github.com/coppice-mq/coppice/internal/wire"
)

// Objects lists the site's own objects and those that it follows, in order of name.
func (c *Client) Objects(ctx context.Context, query ObjectQuery) iter.Seq2[ObjectInfo, error] {
	return func(yield func(ObjectInfo, error) bool) {
		for query := query; ; {
			var page struct {
				Objects []ObjectInfo `json:"objects"`
				Next    ObjectName   `json:"next"`
			}
			if err := c.Call(ctx, wire.ObjectList, query, &page); err != nil {
				yield(ObjectInfo{}, err)
				return
			}
			for _, info := range page.Objects {
				if !yield(info, nil) {
					return
				}
			}
			if page.Next == (ObjectName{}) {
				return
			}
			query.After = page.Next
		}
	}
}

// RemoveObject deletes one of the site's own objects, here and at every site that follows it.
func (c *Client) RemoveObject(ctx context.Context, name ObjectName) (info ObjectInfo, err error) {
	err = c.Call(ctx, wire.ObjectRemove, name, &info)
	return info, err
}

// LabelObject changes the labels that this site gives an object, which may be another site's.
func (c *Client) LabelObject(ctx context.Context, name ObjectName, add, remove []string) (info ObjectInfo, err error) {
	err = c.Call(ctx, wire.ObjectLabel, wire.ObjectRelabel{ObjectID: wire.ObjectID(name), Add: add, Remove: remove}, &info)
	return info, err
}

// Follow has the site keep the objects that f picks, until Unfollow. It returns f as it was stored.
//
// With f.To the broker also keeps them as files in that folder, which is made if need be. The program must then run on
// the broker's machine.
func (c *Client) Follow(ctx context.Context, f Follow) (stored Follow, err error) {
	request := struct {
		Follow
		Proof string `json:"proof,omitempty"`
	}{Follow: f}
	if f.To != "" {
		if request.To, err = filepath.Abs(f.To); err != nil {
			return stored, err
		}
		request.Proof = wire.FollowProofPrefix + rand.Text()
		proof := filepath.Join(request.To, request.Proof)
		if err := errors.Join(os.MkdirAll(request.To, 0o777), os.WriteFile(proof, nil, 0o600)); err != nil { //nolint:gosec // the umask decides
			return stored, fmt.Errorf("follow to %s: %w", f.To, err)
		}
		defer os.Remove(proof)
	}
	err = c.Call(ctx, wire.ObjectFollow, request, &stored)
	return stored, err
}

// Unfollow ends the follows of exactly f's label, author and name, and returns them. The site drops the copies that
// nothing else keeps. Files written to a folder stay.
func (c *Client) Unfollow(ctx context.Context, f Follow) (ended []Follow, err error) {
	if f.To != "" {
		if f.To, err = filepath.Abs(f.To); err != nil {
			return nil, err
		}
	}
	err = c.Call(ctx, wire.ObjectUnfollow, f, &ended)
	return ended, err
}
