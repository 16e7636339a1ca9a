package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// Login says who sent an HTTP request, by the same passwords (Basic) or token (Bearer, or as the password) that NATS
// takes. Its error is a *wire.Error whose code is the HTTP status to answer with.
func (p *Policy) Login(r *http.Request) (Caller, error) {
	user, secret, given := r.BasicAuth()
	if token, bearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); bearer {
		secret, given = token, true
	}
	switch {
	case given && p.logins.Token != "" && p.matches("", p.logins.Token, secret):
	case given && p.matches(user, p.logins.Passwords[user], secret):
	case p.logins.Required || given && p.logins.Anonymous != "":
		return Caller{}, wire.Errorf(http.StatusUnauthorized, "log in with the user and password, or the token, that you use for NATS")
	case p.config.AllowAnonymous || isLocal(r):
		user = p.logins.Anonymous
	default:
		return Caller{}, wire.Errorf(wire.CodeForbidden,
			"with no login, the broker answers only its own machine, at localhost or 127.0.0.1; add logins, or start it with --allow-anonymous")
	}
	caller, _ := p.Caller(user) // Prepare has checked that each login has one
	if caller.Roles == 0 {
		return caller, wire.Errorf(wire.CodeForbidden, "user %q has no roles", user)
	}
	return caller, nil
}

// isLocal checks the Host too, or a web page could reach the broker by pointing a name of its own at 127.0.0.1.
func isLocal(r *http.Request) bool {
	remote, _, _ := net.SplitHostPort(r.RemoteAddr)
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	return natsd.IsLoopback(remote) && natsd.IsLoopback(host)
}

// matches compares a secret with the stored one, which may be a bcrypt hash.
func (p *Policy) matches(user, stored, secret string) bool {
	if stored == "" {
		return false
	}
	digest := sha256.Sum256([]byte(secret))
	if _, err := bcrypt.Cost([]byte(stored)); err != nil {
		want := sha256.Sum256([]byte(stored))
		return subtle.ConstantTimeCompare(digest[:], want[:]) == 1
	}
	// A page makes many requests, and bcrypt is slow on purpose.
	if known, _ := p.verified.Load(user); known == digest {
		return true
	}
	if bcrypt.CompareHashAndPassword([]byte(stored), []byte(secret)) != nil {
		return false
	}
	p.verified.Store(user, digest)
	return true
}
