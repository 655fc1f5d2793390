package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// denied checks for the broker's refusal, which this client passes on only as text.
func (f *fixture) denied(what string, err error) {
	f.Helper()
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), "code: "+refusalCode+",") {
		f.Fatalf("%s: expected code %s, got %v", what, refusalCode, err)
	}
}

func TestStrangerAndWrongKeyCanNeitherSendNorPull(t *testing.T) {
	f := setUp(t, 1)
	f.send(f.message("private"))
	wrongKey := primitive.Credentials{AccessKey: "application", SecretKey: "not-the-secret"}
	for n, credentials := range []primitive.Credentials{{}, wrongKey, account("unknown")} {
		_, err := f.startProducer(producer.WithCredentials(credentials)).SendSync(ctx, f.message("forged"))
		f.denied("a send by "+credentials.AccessKey, err)
		group := consumer.WithGroupName(fmt.Sprint(f.group, n))
		puller := f.startPuller(f.topic, everything, group, consumer.WithCredentials(credentials))
		_, err = puller.PullFrom(ctx, f.queue(0), 0, 1)
		f.denied("a pull by "+credentials.AccessKey, err)
	}
	f.equal("offset of the next message", int64(1), f.send(f.message("next")).QueueOffset)
}

func TestLimitedAccountKeepsToItsTopic(t *testing.T) {
	f := setUp(t, 1)
	f.createTopic("outbound-go", 1)
	limited := f.startProducer(producer.WithCredentials(account("limited")))

	f.stored(limited.SendSync(ctx, primitive.NewMessage("outbound-go", []byte("allowed"))))
	_, err := limited.SendSync(ctx, f.message("denied"))
	f.denied("a send to another topic", err)
}
