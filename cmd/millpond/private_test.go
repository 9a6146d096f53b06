package main

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestRabbitmqctlImportsAnExportAndDoctorSeesAnAlarm(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Private(t, broker.Options{}))
	node := u.Broker.Nodes[0]
	file := filepath.Join(node.Dir, "definitions.json")
	require.NoError(t, os.WriteFile(file, []byte(u.ok("topology", "export", "--topic", "orders", "--group", "billing")), 0o644))
	_, err := node.Ctl(t.Context(), "import_definitions", file)
	require.NoError(t, err)
	u.Eventually("the import", func() bool {
		return len(u.Queues("lane")) == 3 && ask[admin.Diagnosis](u, "doctor", "--topic", "orders", "--group", "billing").Healthy
	})
	u.ok("publish", "orders", "x", "--preset", "pubsub", "--in", "110ms", "--without-declare")
	assert.Equal(t, "x", string(u.take("orders_billing").Body))
	u.ok("publish", "orders", "x", "--preset", "pubsub", "--in", "1h", "--key", "k")

	_, err = node.Ctl(t.Context(), "set_vm_memory_high_watermark", "0")
	require.NoError(t, err)
	u.Eventually("the alarm", func() bool { return u.finds("memory alarm") })
	status := ask[admin.Status](u, "status")
	assert.True(t, status.KeysUnknown)
	assert.Contains(t, status.Unseen[0], "memory or disk alarm")
}

func TestTLSServesBothAMQPAndTheManagementAPI(t *testing.T) {
	u := online(t)
	amqpURL, err := url.Parse(u.url)
	require.NoError(t, err)
	apiURL, err := url.Parse(u.management)
	require.NoError(t, err)
	api := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: apiURL.Host}))
	defer api.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: api.TLS.Certificates})
	require.NoError(t, err)
	defer listener.Close()
	go forward(listener, amqpURL.Host)

	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o600))
	amqpURL.Scheme = "amqps"
	amqpURL.Host = listener.Addr().String()
	u.url = amqpURL.String()
	u.management = api.URL // With no user, it takes the broker's.

	assert.Contains(t, u.exits(exitUnreachable, "status"), "certificate")
	u.ok("publish", "orders", "x", "--in", "1h", "--ca-cert", ca, "--force")
	status := ask[admin.Status](u, "status", "--ca-cert", ca)
	assert.Equal(t, 1, status.Waiting)
	assert.Empty(t, status.Unseen)

	// It is now the target of a move.
	source := on(t, brokertest.Managed(t))
	source.ok("publish", "orders", "y", "--in", "48h", "--force")
	assert.Contains(t, source.exits(exitUnreachable, "migrate", "--to", u.url), "certificate")
	assert.Contains(t, source.ok("migrate", "--to", u.url, "--to-ca-cert", ca, "--force"), "Moved 1 message.")
}

func forward(listener net.Listener, address string) {
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		if server, err := net.Dial("tcp", address); err == nil {
			go pump(server, client)
			go pump(client, server)
		}
	}
}
