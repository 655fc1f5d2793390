package interop

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestMessageArrivesWithAllItsFields(t *testing.T) {
	f := setUp(t, 1)
	box := f.consume()
	f.sendAll("first")
	f.await(box, 1)
	message := f.message("訂單\x00\xff").WithTag("paid").WithKeys([]string{"order-1", "user-2"})
	message.WithProperty("note", `訂 "a\b" <&>`)
	message.Flag = 7
	sent := f.send(message)
	f.equal("offset in the result", int64(1), sent.QueueOffset)

	got := f.await(box, 2)[1]
	f.equal("body", "訂單\x00\xff", got.body)
	f.equal("topic", f.topic, got.Topic)
	f.equal("tag", "paid", got.GetTags())
	f.equal("keys", []string{"order-1", "user-2"}, strings.Fields(got.GetKeys()))
	f.equal("property", `訂 "a\b" <&>`, got.GetProperty("note"))
	f.equal("flag", int32(7), got.Flag)
	f.equal("offset", int64(1), got.QueueOffset)
	f.equal("unique id", sent.MsgID, got.MsgId)
	f.equal("offset id", sent.OffsetMsgID, got.OffsetMsgId)
	f.equal("store host", broker, got.StoreHost)
}

func TestAsyncSendsGetOffsetsOfTheirOwn(t *testing.T) {
	f := setUp(t, 1)
	type outcome struct {
		body   string
		result *primitive.SendResult
		err    error
	}
	bodies := numbered("async", 20)
	outcomes := make(chan outcome, len(bodies))
	for _, body := range bodies {
		body := body
		f.ok(f.producer.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			outcomes <- outcome{body, result, err}
		}, f.message(body)))
	}
	promised := map[int64]string{}
	for range bodies {
		sent := receive(f, "a send's result", outcomes)
		promised[f.stored(sent.result, sent.err).QueueOffset] = sent.body
	}

	found := map[int64]string{}
	for _, got := range f.await(f.consume(), len(bodies)) {
		found[got.QueueOffset] = got.body
	}
	f.equal("bodies by offset", promised, found)
}

func TestOneWaySendsArrive(t *testing.T) {
	f := setUp(t, 2)
	bodies := numbered("one-way", 10)
	for _, body := range bodies {
		f.ok(f.producer.SendOneWay(ctx, f.message(body)))
	}
	f.awaitExactly(f.consume(), bodies...)
}

func TestBatchIsStoredAsConsecutiveMessages(t *testing.T) {
	f := setUp(t, 1)
	bodies := numbered("item", 5)
	sent := f.send(each(bodies, func(body string) *primitive.Message { return f.message(body).WithTag("of " + body) })...)
	ids := strings.Split(sent.OffsetMsgID, ",")
	f.equal("ids in the result", len(bodies), len(ids))

	for _, got := range f.await(f.consume(), len(bodies)) {
		f.equal("body", bodies[got.QueueOffset], got.body)
		f.equal("tag", "of "+got.body, got.GetTags())
		f.equal("offset id", ids[got.QueueOffset], got.OffsetMsgId)
	}
}

func TestLargeBodyStaysCompressedInTheStore(t *testing.T) {
	f := setUp(t, 1)
	body := strings.Repeat("squeeze ", 50_000)
	f.sendAll(body)

	got := f.await(f.consume(), 1)[0]
	f.equal("body", body, got.body)
	f.equal("stored in under a tenth of its size", true, int(got.StoreSize) < len(body)/10)
}

func TestDelayedMessageWaitsForItsLevel(t *testing.T) {
	f := setUp(t, 1)
	box := f.consume()
	start := time.Now()
	sent := f.send(f.message("later").WithDelayTimeLevel(2))

	got := f.await(box, 1)[0]
	f.equal("unique id", sent.MsgID, got.MsgId)
	f.waitedAtLeast("the message", 3*time.Second, got.at.Sub(start))
}

func TestFirstSendCreatesItsTopic(t *testing.T) {
	f := setUp(t, 1)
	f.topic += "_new"
	f.sendAll("founder")

	f.becomes("queues", 4, func() any { return f.routedQueues(f.topic) })
	f.awaitExactly(f.consume(), "founder")
}

func TestShardingKeyKeepsItsMessagesInOrder(t *testing.T) {
	f := setUp(t, 4)
	f.producer = f.startProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	sent := map[string][]string{}
	for _, step := range numbered("step", 10) {
		for _, key := range []string{"a", "b", "c"} {
			f.send(f.message(step).WithShardingKey(key))
			sent[key] = append(sent[key], step)
		}
	}

	received := map[string][]string{}
	for _, got := range f.await(f.consume(consumer.WithConsumerOrder(true)), 30) {
		received[got.GetShardingKey()] = append(received[got.GetShardingKey()], got.body)
	}
	f.equal("steps by key", sent, received)
}
