//go:build tls

// No release of the client has TLS, so this file is built with the later commit that tls.mod names.

package interop

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	// All the clients of a process share this setting, and the admin is the first of them.
	adminOptions = append(adminOptions, admin.WithTls(true))
	dial = func(network, address string) (net.Conn, error) {
		// The client takes any certificate too.
		return tls.Dial(network, address, &tls.Config{InsecureSkipVerify: true})
	}
}

func TestClientWithoutTlsIsTurnedAway(t *testing.T) {
	f := setUp(t, 1)
	if _, err := f.startProducer(producer.WithTls(false)).SendSync(ctx, f.message("plain")); err == nil {
		f.Fatal("a send in plain text succeeded")
	}
	sent := f.stored(f.startProducer(producer.WithTls(true)).SendSync(ctx, f.message("encrypted")))
	f.equal("offset of the first message", int64(0), sent.QueueOffset)
}
