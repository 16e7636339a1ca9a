package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

// A guard is TLS and a login, as files for each broker and options for the clients. A nil one is neither.
type guard struct {
	natsFile, coppiceFile, certificate string
}

func newGuard(y *yard) (*guard, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, errCertificate := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, errKey := x509.MarshalPKCS8PrivateKey(private)
	name := y.path(rand.Text())
	g := &guard{name + ".conf", name + ".yaml", name + ".pem"}
	return g, errors.Join(errCertificate, errKey,
		os.WriteFile(g.certificate, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600),
		os.WriteFile(g.natsFile, fmt.Appendf(nil, "tls { cert_file: %[1]q, key_file: %[1]q }\nauthorization { users: [{user: app, password: app}] }", g.certificate), 0o600),
		os.WriteFile(g.coppiceFile, fmt.Appendf(nil, "nats: {file: %q}\nusers: {app: {roles: [publisher, subscriber]}}", g.natsFile), 0o600))
}

func (g *guard) options() []nats.Option {
	if g == nil {
		return nil
	}
	return []nats.Option{nats.RootCAs(g.certificate), nats.UserInfo("app", "app")}
}
