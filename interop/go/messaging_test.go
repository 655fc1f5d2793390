package interop

import (
	"context"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestRequestGetsItsReply(t *testing.T) {
	f := setUp(t, 1)
	requester := f.startProducer(producer.WithGroupName(f.group + "_requester"))
	f.stored(requester.SendSync(ctx, f.message("hello, broker")))
	f.awaitProducer(f.group + "_requester")
	f.join(&inbox{answer: func(request delivery) consumer.ConsumeResult {
		answer, err := consumer.CreateReplyMessage(request.MessageExt, nil)
		if err == nil {
			// CreateReplyMessage drops the body that it is given.
			answer.Body = []byte("re: " + request.body)
			_, err = f.producer.SendSync(ctx, answer)
		}
		if err != nil {
			f.Error(err)
		}
		return consumer.ConsumeSuccess
	}}, consumer.MessageSelector{Type: consumer.TAG, Expression: "question"})

	answer, err := requester.Request(ctx, patience, f.message("sync").WithTag("question"))
	f.ok(err)
	f.equal("reply", "re: sync", string(answer.Body))

	answers := make(chan string, 1)
	f.ok(requester.RequestAsync(ctx, patience, func(_ context.Context, answer *primitive.Message, err error) {
		if err != nil {
			answers <- err.Error()
		} else {
			answers <- string(answer.Body)
		}
	}, f.message("async").WithTag("question")))
	f.equal("reply", "re: async", receive(f, "the reply", answers))
}

func TestTraceRecordsSendingAndConsuming(t *testing.T) {
	f := setUp(t, 1)
	trace := &primitive.TraceConfig{Access: primitive.Local, Resolver: resolver(), GroupName: f.group + "_trace"}
	box := f.consume(consumer.WithTrace(trace))
	f.producer = f.startProducer(producer.WithTrace(trace))
	sent := f.send(f.message("traced"))
	f.equal("region", "DefaultRegion", sent.RegionID)
	f.equal("trace switch", true, sent.TraceOn)
	f.awaitExactly(box, "traced")

	query := fields{
		"topic": "RMQ_SYS_TRACE_TOPIC", "key": sent.MsgID, "maxNum": "32",
		"beginTimestamp": "0", "endTimestamp": strconv.FormatInt(math.MaxInt64, 10),
	}
	f.becomes("traced steps", []string{"Pub", "SubAfter", "SubBefore"}, func() any {
		var kinds []string
		for _, body := range bodiesOf(primitive.DecodeMessage(f.ask(queryMessage, query).body)) {
			for _, step := range strings.Split(body, "\x02") {
				if kind, rest, _ := strings.Cut(step, "\x01"); strings.Contains(rest, sent.MsgID) {
					kinds = append(kinds, kind)
				}
			}
		}
		return sorted(kinds)
	})
}

func TestNamespacesKeepTopicsApart(t *testing.T) {
	f := setUp(t, 1)
	boxes := map[string]*inbox{}
	for _, namespace := range []string{"blue", "green"} {
		f.createTopic(namespace+"%"+f.topic, 1)
		boxes[namespace] = f.consume(consumer.WithNamespace(namespace))
		f.producer = f.startProducer(producer.WithNamespace(namespace))
		f.sendAll("for " + namespace)
	}
	for namespace, box := range boxes {
		f.awaitExactly(box, "for "+namespace)
	}
}
