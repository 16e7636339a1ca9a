package hierarchy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"slices"

	"github.com/coppice-mq/coppice/filter"
)

// A Veil keeps out of subjects the values that came from people's filters. The zero value hides nothing.
type Veil struct {
	// Key is a secret, so that nobody can work out a veiled token from a guess.
	Key string `json:"key"`
	// Policy is the one whose branches are private.
	Policy string `json:"policy"`
}

// Veiled reports whether the tree's subjects hide private branches.
func (t *Tree) Veiled() bool { return t.veil.Key != "" }

// Revise returns t with the administrator's veil, or with none if it has none.
func (a Administrator) Revise(t *Tree) (*Tree, error) { return a.follow(t, t.makings) }

// drawVeil spells each private branch as a keyed digest, and returns a digest of them all. A branch is public if a pin or
// a hold names it, or another policy has it. A boolean gives nothing away.
func (t *Tree) drawVeil() string {
	public := map[string]bool{}
	reveal := func(l layer) {
		if l.policy != t.veil.Policy {
			l.root.walk(map[*node]bool{}, func(n *node) {
				for _, token := range n.tokens {
					public[token] = true
				}
			})
		}
	}
	for _, l := range t.layers {
		reveal(l)
	}
	for _, s := range t.shoots {
		reveal(s.layer)
	}
	for _, p := range slices.Concat(t.pins, t.holds) {
		for _, s := range p {
			public[s.token()] = true
		}
	}
	all, veiled := sha256.New(), map[string]string{}
	t.root.walk(map[*node]bool{}, func(n *node) {
		n.spoken = slices.Clone(n.tokens)
		for i, plain := range n.tokens[:len(n.spans)] {
			if public[plain] || n.Kind == filter.Bool {
				continue
			}
			if veiled[plain] == "" {
				mac := hmac.New(sha256.New, []byte(t.veil.Key))
				mac.Write([]byte(plain))
				veiled[plain] = token(n.Field, abridged+base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:9]))
				all.Write([]byte(veiled[plain]))
			}
			n.spoken[i] = veiled[plain]
		}
	})
	if len(veiled) == 0 {
		return ""
	}
	return hex.EncodeToString(all.Sum(nil)[:8])
}

// Private reports whether the channel's last token is veiled in subjects.
func (c Channel) Private() bool { return c.parent != nil && c.parent.node.private(c.child) }

func (n *node) private(child int) bool { return n.spoken[child] != n.tokens[child] }

// SplitsPrivately reports whether a child of the channel is private.
func (c Channel) SplitsPrivately() bool {
	return c.node != nil && !slices.Equal(c.node.spoken, c.node.tokens)
}

// HasPrivate reports whether any channel is private.
func (t *Tree) HasPrivate() bool { return t.shape != t.root.shape() }
