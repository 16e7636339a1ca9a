package odn

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/object"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn/internal/manifest"
)

const maxKeys = 4096

// errForged is wrapped by the error for a manifest that its home did not sign.
var errForged = errors.New("it is not signed with its home's key")

// A keyring holds the site's signing key, and the public keys of the others.
type keyring struct {
	Private ed25519.PrivateKey `json:"private,omitempty"`
	Sites   map[string]siteKey `json:"sites,omitempty"`
	// Closures holds, by site, whom it keeps its objects from.
	Closures map[string]closures `json:"closures,omitempty"`
}

type siteKey struct {
	Key string `json:"key"`
	// Hearsay marks a key learnt from an object of a site that has never been in reach. The site's
	// own word replaces it.
	Hearsay bool `json:"hearsay,omitempty"`
}

// signingKey makes the key when it is first needed. Everything in this file but trust needs a.mu.
func (a *agent) signingKey() (ed25519.PrivateKey, error) {
	if a.keyring.Private != nil {
		return a.keyring.Private, nil
	}
	next := a.keyring
	var err error
	if _, next.Private, err = ed25519.GenerateKey(rand.Reader); err == nil {
		err = a.save(keyringKey, next)
	}
	if err != nil {
		return nil, err
	}
	a.keyring = next
	loop.Ring(a.replan)
	return next.Private, nil
}

// keyOf returns the key that a site's manifests must be signed with. It is empty if none is known.
func (a *agent) keyOf(site string) siteKey {
	if site == a.site && a.keyring.Private != nil {
		return siteKey{Key: hex.EncodeToString(a.keyring.Private[ed25519.SeedSize:])}
	}
	if key, fixed := a.config.Keys[site]; fixed {
		return siteKey{Key: key}
	}
	return a.keyring.Sites[site]
}

func (a *agent) trusts(m *manifest.Signed) bool {
	return a.keyOf(m.Site).Key == hex.EncodeToString(m.Signer())
}

func (a *agent) pin(site string, key siteKey) error {
	old, known := a.keyring.Sites[site]
	if !known && len(a.keyring.Sites) >= maxKeys {
		return fmt.Errorf("this site holds its limit of %d keys; list the key of site %s under objects.keys", maxKeys, site)
	}
	next := a.keyring
	next.Sites = map[string]siteKey{}
	maps.Copy(next.Sites, a.keyring.Sites)
	next.Sites[site] = key
	if err := a.save(keyringKey, next); err != nil {
		return err
	}
	a.keyring = next
	if known && old.Key != key.Key {
		// What the old key signed is dropped, and what was refused is asked for again.
		maps.DeleteFunc(a.problems, func(about, _ string) bool { return strings.HasPrefix(about, "refused/") })
		a.settleAll()
		a.plan.generation++
		loop.Ring(a.replan)
	}
	return nil
}

// learnKey takes the key that a site presents, unless another is already trusted for it.
func (a *agent) learnKey(site, key string) {
	known := a.keyOf(site)
	switch {
	case key == "" || known == siteKey{Key: key}:
		delete(a.problems, "key/"+site)
	case known.Key == "" || known.Hearsay:
		if err := a.pin(site, siteKey{Key: key}); err != nil {
			a.complain("key/"+site, "could not store the key of site %s: %v", site, err)
		}
	default:
		a.complain("key/"+site, "site %s now presents the key %s, so its new objects are refused; "+
			"if it was set up again, run `coppice object trust %s`", site, key, site)
	}
}

// authenticate refuses a manifest that its home did not sign.
func (a *agent) authenticate(m *manifest.Signed) error {
	if m.Site != a.site && a.keyOf(m.Site).Key == "" {
		key := siteKey{Key: hex.EncodeToString(m.Signer()), Hearsay: true}
		if ad, err := readAdvert(a.topology().Attribute(m.Site, advertKey), nil); err == nil && ad.Key != "" {
			key = siteKey{Key: ad.Key}
		}
		if err := a.pin(m.Site, key); err != nil {
			return err
		}
	}
	if !a.trusts(m) {
		return fmt.Errorf("%v is refused: %w", m.ID, errForged)
	}
	return nil
}

func (a *agent) trust(_ context.Context, _ access.Caller, request operator.ObjectKey) (operator.ObjectKey, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, fixed := a.config.Keys[request.Site]; fixed || request.Site == a.site {
		return request, wire.Errorf(wire.CodeConflict, "site %q is this site, or has its key fixed under objects.keys; change it there", request.Site)
	}
	if request.Key == "" {
		request.Key = a.plan.advert(request.Site).Key
		if request.Key == "" {
			return request, wire.Errorf(wire.CodeNotFound, "site %.80q is not in reach; wait for it, or give its key", request.Site)
		}
	}
	if err := errors.Join(checkKey(request.Key), object.CheckText("site", request.Site)); err != nil {
		return request, badRequest(err)
	}
	delete(a.problems, "key/"+request.Site)
	return request, a.pin(request.Site, siteKey{Key: request.Key})
}
