package broker

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/coppice-mq/coppice/internal/natsd"
	"github.com/coppice-mq/coppice/internal/wire"
)

// HTTPSConfig protects the HTTP port, which takes a password from another machine only over TLS or from a proxy.
type HTTPSConfig struct {
	// CertFile and KeyFile are the port's own certificate, in PEM. By default it has that of the NATS client port, if any.
	CertFile string `yaml:"cert_file"`
	KeyFile  string `yaml:"key_file"`
	// Proxy says that only a proxy with TLS can reach the port, so that plain HTTP may carry passwords.
	Proxy bool `yaml:"proxy"`
}

// A protection is an HTTPSConfig with its files read.
type protection struct {
	certificates []tls.Certificate
	proxy        bool
}

func (c HTTPSConfig) load() (*protection, error) {
	p := &protection{proxy: c.Proxy}
	switch {
	case c.CertFile == "" && c.KeyFile == "":
		return p, nil
	case c.CertFile == "" || c.KeyFile == "":
		return nil, errors.New("https.cert_file and https.key_file go together; give both, or neither")
	}
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("https.cert_file %s and https.key_file %s must be a certificate and its key, in PEM: %w", c.CertFile, c.KeyFile, err)
	}
	p.certificates = append(p.certificates, certificate)
	return p, nil
}

func (c HTTPSConfig) check() error {
	_, err := c.load()
	return err
}

const protectAdvice = "give the broker a certificate, under https in its config or tls in its NATS configuration; " +
	"or, if only a proxy with TLS can reach the port, start it with --behind-proxy"

// protect puts a protection in force, and logs what it means for those who log in.
func (b *Broker) protect(p *protection) {
	address, err := url.Parse(b.httpURL)
	if b.httpURL == "" || err != nil {
		return
	}
	if len(p.certificates) == 0 {
		p = &protection{certificates: b.node.Server.Certificates(), proxy: p.proxy}
	}
	b.protection.Store(p)
	if len(p.certificates) > 0 {
		b.node.Log.Info("serving HTTPS on the same port", "url", "https://"+address.Host)
	} else if !p.proxy && b.hasLogins() && !natsd.IsLoopback(address.Hostname()) {
		b.node.Log.Warn("other machines cannot log in to the console, as --http has no TLS; " + protectAdvice)
	}
}

// tlsConfig is made for each connection, so that a reload changes the certificate.
func (b *Broker) tlsConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	certificates := b.protection.Load().certificates
	if len(certificates) == 0 {
		return nil, errors.New("--http has no certificate; use http://, or set https.cert_file and https.key_file")
	}
	return &tls.Config{Certificates: certificates, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}, nil
}

// exposed reports whether others on the network could read a request. No header counts, since anyone can send one.
func (b *Broker) exposed(r *http.Request) bool {
	peer, _, _ := net.SplitHostPort(r.RemoteAddr)
	return r.TLS == nil && !natsd.IsLoopback(peer) && !b.protection.Load().proxy
}

func (b *Broker) hasLogins() bool { return b.node.Policy().Named() || b.needsLogin() }

// needsLogin reports whether a request with no login would be asked for one.
func (b *Broker) needsLogin() bool {
	_, err := b.node.Policy().Login(new(http.Request))
	return err != nil && wire.Refusal(err).Code == http.StatusUnauthorized
}

// answerExposed neither takes a login nor asks for one, and serves what needs none.
func (b *Broker) answerExposed(w http.ResponseWriter, r *http.Request) {
	const refusal = "the broker takes no password over plain HTTP from another machine; "
	given := r.Header.Get("Authorization") != ""
	open := slices.Contains([]string{"/healthz", "/livez", "/metrics"}, r.URL.Path) || !b.needsLogin()
	switch {
	case !given && open:
		r = r.Clone(r.Context())
		r.Header.Del("Cookie") // a session stands for a password
		b.node.HTTP.ServeHTTP(w, r)
	case r.Header.Get("X-Forwarded-Proto") == "https": // a redirect would go round in a loop
		http.Error(w, refusal+"if only a proxy with TLS can reach the port, start the broker with --behind-proxy", http.StatusForbidden)
	case len(b.protection.Load().certificates) == 0:
		http.Error(w, refusal+protectAdvice, http.StatusForbidden)
	case given: // to follow a redirect would hide that the password has been in the clear
		http.Error(w, refusal+"use https:// with the same host and port", http.StatusForbidden)
	default:
		http.Redirect(w, r, "https://"+r.Host+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	}
}
