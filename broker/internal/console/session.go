package console

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/internal/access"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	sessionIdle = 24 * time.Hour
	// sessionsEach bounds one login's sessions, so that no user can end another's.
	sessionsEach = 256
)

// A login is who made a request, and their proof of it.
type login struct {
	access.Caller
	// proof is the request, with the Authorization header that its session stands for if it has one.
	proof    *http.Request
	signedIn bool
}

// credentials returns the name and the password, or the token, that the user gave.
func (l login) credentials() (name, secret string) {
	if token, bearer := strings.CutPrefix(l.proof.Header.Get("Authorization"), "Bearer "); bearer {
		return "", token
	}
	name, secret, _ = l.proof.BasicAuth()
	return name, secret
}

// login checks a session's password afresh each time, so a reload that changes it ends the session.
func (c *console) login(r *http.Request) (user login, err error) {
	user.proof = r
	if authorization := c.sessions.find(r, time.Now()); authorization != "" {
		user.proof, user.signedIn = r.Clone(r.Context()), true
		user.proof.Header.Set("Authorization", authorization)
	}
	user.Caller, err = c.node.Policy().Login(user.proof)
	return user, err
}

// Who tells a page where it is, and what its user may see. What is withheld is then not mistaken for nothing.
type Who struct {
	Site    string `json:"site"`
	Node    string `json:"node"`
	Version string `json:"version"`
	Retains bool   `json:"retains"`

	User  string   `json:"user"`
	Roles []string `json:"roles"`
	// Bound is the filter that bounds all that the user sees, or "".
	Bound string `json:"bound"`
	// SignedIn says that the user has a session, and MaySignIn that they have none and could start one.
	SignedIn  bool `json:"signed_in"`
	MaySignIn bool `json:"may_sign_in"`
}

// who answers 401 wherever signing in could help, as it does for a user with no roles.
func (c *console) who(w http.ResponseWriter, r *http.Request) error {
	n, policy := c.node, c.node.Policy()
	hasUsers := policy.Named() && !c.exposed(r)
	user, err := c.login(r)
	if err != nil && hasUsers {
		return wire.Errorf(http.StatusUnauthorized, "%v", err)
	} else if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, Who{
		Site: n.Site, Node: n.Name, Version: version.String(), Retains: n.Relay != nil,
		User: user.User, Roles: policy.Hello(user.Caller).Roles, Bound: wire.Clip(user.BoundSource(), 2000),
		SignedIn: user.signedIn, MaySignIn: !user.signedIn && hasUsers,
	})
	return nil
}

// signIn trades the request's Authorization header for a cookie, which unlike that header a browser can be made to forget.
func (c *console) signIn(w http.ResponseWriter, r *http.Request) error {
	const longest = 8 << 10
	authorization := r.Header.Get("Authorization")
	if authorization == "" || len(authorization) > longest {
		return wire.Errorf(wire.CodeBadRequest, "give the login in an Authorization header of up to %d bytes", longest)
	}
	caller, err := c.node.Policy().Login(r)
	if err != nil {
		return err
	}
	c.sessions.end(r)
	http.SetCookie(w, c.sessions.cookie(r, c.sessions.start(caller.User, authorization, time.Now())))
	writeJSON(w, http.StatusOK, wire.Empty{})
	return nil
}

func (c *console) signOut(w http.ResponseWriter, r *http.Request) error {
	c.sessions.end(r)
	cookie := c.sessions.cookie(r, "")
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	writeJSON(w, http.StatusOK, wire.Empty{})
	return nil
}

// sessions are in one node's memory alone.
type sessions struct {
	// name is the cookie's. It is the node's own, because a browser shares cookies among the ports of a host.
	name string

	mu sync.Mutex
	// open is by the digest of a cookie's value, so that the time of a look-up tells nothing of one.
	open map[[sha256.Size]byte]*session
}

type session struct {
	user, authorization string
	used                time.Time
}

func newSessions(node ...string) *sessions {
	digest := sha256.Sum256([]byte(strings.Join(node, " ")))
	return &sessions{name: fmt.Sprintf("coppice-%x", digest[:4]), open: map[[sha256.Size]byte]*session{}}
}

// cookie names no path, so it holds for /console beneath whatever a proxy puts before that.
func (s *sessions) cookie(r *http.Request, value string) *http.Cookie {
	return &http.Cookie{
		Name: s.name, Value: value, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
}

// start returns the value of a new session's cookie. A user who has too many loses the one that was used longest ago.
func (s *sessions) start(user, authorization string, now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stalest [sha256.Size]byte
	own := 0
	for key, other := range s.open {
		switch {
		case now.Sub(other.used) > sessionIdle:
			delete(s.open, key)
		case other.user == user:
			if own == 0 || other.used.Before(s.open[stalest].used) {
				stalest = key
			}
			own++
		}
	}
	if own >= sessionsEach {
		delete(s.open, stalest)
	}
	value := rand.Text()
	s.open[sha256.Sum256([]byte(value))] = &session{user, authorization, now}
	return value
}

// find returns the Authorization header of a request's session, or "".
func (s *sessions) find(r *http.Request, now time.Time) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.open[s.keyOf(r)]
	if found == nil || now.Sub(found.used) > sessionIdle {
		return ""
	}
	found.used = now
	return found.authorization
}

func (s *sessions) end(r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, s.keyOf(r))
}

func (s *sessions) keyOf(r *http.Request) (key [sha256.Size]byte) {
	if cookie, err := r.Cookie(s.name); err == nil {
		key = sha256.Sum256([]byte(cookie.Value))
	}
	return key
}
