package redistest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// StartTLS runs a server that also listens with TLS, and returns the options that reach it there.
func StartTLS(tb testing.TB) (*Server, *redis.Options) {
	tb.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	certPEM, file := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), filepath.Join(tb.TempDir(), "redis.pem")
	writeErr := os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), certPEM...), 0o600)
	addr, addrErr := FreeAddr()
	if err := errors.Join(keyErr, certErr, encodeErr, writeErr, addrErr); err != nil {
		tb.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(addr)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	server := Start(tb, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
	return server, &redis.Options{Addr: addr, TLSConfig: &tls.Config{RootCAs: roots}}
}
