package tests

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/host"
	"github.com/millpond-go/millpond/internal/transport"
)

// listener is a broker's TLS listener, and how a client trusts it.
type listener struct {
	address string
	config  []string
	client  *tls.Config
}

func newTLS(t *testing.T) listener {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(day), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	path := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(path, both, 0o600))

	l := listener{address: fmt.Sprintf("127.0.0.1:%d", host.FreePort()), client: &tls.Config{RootCAs: x509.NewCertPool()}}
	l.client.RootCAs.AppendCertsFromPEM(both)
	l.config = []string{"listeners.ssl.default = " + l.address, "ssl_options.certfile = " + path, "ssl_options.keyfile = " + path}
	return l
}

// exercise delays a message, retries it, and requeues it from the dead letters.
func exercise(t *testing.T, w *world, config amqp.Config, options ...millpond.Option) {
	tries := handle(t, w.sub(config, options...), "orders", alwaysFail, schedule(t, 70*ms))
	require.NoError(t, w.pub(config, options...).Publish("orders", delayed("m", 1230*ms)))
	expectTries(t, tries, 1, 2)
	w.AwaitReady("orders_g.dead", 1)
	dead, err := millpond.NewDeadLetters(config, nil, w.with(options)...)
	require.NoError(t, err)
	defer dead.Close()
	_, err = dead.Requeue(t.Context(), "orders_g", millpond.RequeueParams{})
	require.NoError(t, err)
	expectTries(t, tries, 1)
}

func TestTheDocumentedPermissionsSuffice(t *testing.T) {
	w := managed(t)
	names := `^(` + w.Prefix + `\.v1\..*|orders|orders_g|orders_g\.dead)$`
	exercise(t, w, millpond.NewPubSubConfig(w.User("app", rabbithole.Permissions{Configure: names, Write: names, Read: names}), "g"))
}

func testImportedTopology(t *testing.T, w *world, secure listener) {
	address, err := url.Parse(w.User("app", rabbithole.Permissions{
		Write: `^(` + w.Prefix + `\.v1\.(entry|return)|orders|orders_g\.dead)$`,
		Read:  `^(` + w.Prefix + `\.v1\..*|orders_g|orders_g\.dead)$`,
	}))
	require.NoError(t, err)
	address.Scheme = "amqps"
	address.Host = secure.address
	config := millpond.NewPubSubConfig(address.String(), "g")
	_, err = millpond.NewPublisher(config, nil)
	require.ErrorContains(t, err, "certificate")
	config.Connection.TLSConfig = secure.client

	assert.ErrorContains(t, w.pub(config).Publish("orders", delayed("m", time.Second)), "WithoutDeclare")
	_, subErr := w.sub(config, millpond.WithoutDeclare()).Subscribe(t.Context(), "orders")
	for name, err := range map[string]error{
		`exchange "orders"`: w.pub(config, millpond.WithoutDeclare()).Publish("orders", delayed("m", time.Second)),
		`queue "orders_g"`:  subErr,
	} {
		assert.ErrorIs(t, err, millpond.ErrMissing)
		assert.Regexp(t, name+".*millpond topology", err)
	}

	definitions, err := millpond.Topology(config, []string{"orders"}, w.options...)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "definitions.json")
	require.NoError(t, os.WriteFile(path, definitions, 0o600))
	_, err = w.Broker.Nodes[0].Ctl(t.Context(), "import_definitions", path)
	require.NoError(t, err)
	require.Eventually(t, func() bool { // The import runs in the background.
		bindings, err := w.API.ListQueueBindings(w.Vhost, "orders_g")
		return err == nil && len(bindings) == 3
	}, heldPatience, 250*ms)
	exercise(t, w, config, millpond.WithoutDeclare())

	// Renewing leases needs no more than that either.
	conn := transport.NewConn(transport.Config{ConnectionConfig: config.Connection, Timeout: time.Minute, Logger: watermill.NopLogger{}}, "test")
	defer conn.Close()
	link, err := conn.Link(t.Context())
	require.NoError(t, err)
	assert.NoError(t, link.Renew(t.Context(), transport.Renewal{Queue: w.rung("1s"), Patience: time.Minute}))
}
