// Package interop holds scenarios for Apache's Go client. interop/run plays each test in a process of its own.
package interop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	clienterrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const brokerName = "broker-a"

var (
	namesrv = os.Getenv("INTEROP_NAMESRV")
	broker  = os.Getenv("INTEROP_BROKER")
	// What a broker with access control refuses with. Empty if it has none.
	refusalCode = os.Getenv("INTEROP_REFUSAL_CODE")
	ctx         = context.Background()
	instances   atomic.Int32

	// tls_test.go changes these two.
	adminOptions = []admin.AdminOption{admin.WithResolver(resolver()), admin.WithCredentials(account("operator"))}
	dial         = net.Dial
)

// fixture is one scenario's topic, group and clients. Each client has its own connections.
type fixture struct {
	*testing.T
	topic, group string
	admin        admin.Admin
	producer     rocketmq.Producer
}

// setUp creates the scenario's topic.
func setUp(t *testing.T, queues int) *fixture {
	if namesrv == "" {
		t.Fatal("there is no server to talk to; run these tests with interop/run")
	}
	f := &fixture{T: t, topic: os.Getenv("INTEROP_TOPIC")}
	f.group = f.topic + "_group"
	var err error
	f.admin, err = admin.NewAdmin(adminOptions...)
	f.ok(err)
	if refusalCode != "" {
		// An admin signs nothing until it has made this call.
		_, err = f.admin.GetAllSubscriptionGroup(ctx, broker, patience)
		f.ok(err)
	}
	f.createTopic(f.topic, queues)
	f.producer = f.startProducer()
	return f
}

// account is one of interop/security/plain_acl.yml, or none if the broker has no access control.
func account(name string) primitive.Credentials {
	if refusalCode == "" {
		return primitive.Credentials{}
	}
	return primitive.Credentials{AccessKey: name, SecretKey: name + "-secret"}
}

// resolver must be given to every client, whose default is to look the name servers up on the internet.
func resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{namesrv})
}

func instanceName() string {
	return fmt.Sprintf("%d-%d", os.Getpid(), instances.Add(1))
}

// createTopic asks until there is a route. With many topics to create at once, Apache can outlast the client's
// 5 s, and its name server can miss one.
func (f *fixture) createTopic(name string, queues int) {
	f.Helper()
	f.becomes("queues of "+name, queues, func() any {
		err := f.admin.CreateTopic(ctx, admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(broker),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
		if !errors.Is(err, clienterrors.ErrRequestTimeout) {
			f.ok(err)
		}
		return f.routedQueues(name)
	})
}

// expectRetries creates the group's retry topic, which a consumer would otherwise notice only after 30 s.
func (f *fixture) expectRetries() {
	f.Helper()
	f.createTopic("%RETRY%"+f.group, 1)
}

// routedQueues is 0 for a topic without a route.
func (f *fixture) routedQueues(topic string) int {
	// An admin remembers routes for ever.
	fresh, err := admin.NewAdmin(admin.WithResolver(resolver()))
	f.ok(err)
	defer fresh.Close()
	queues, _ := fresh.FetchPublishMessageQueues(ctx, topic)
	return len(queues)
}

func (f *fixture) producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(resolver()),
		producer.WithCredentials(account("application")),
		producer.WithGroupName(f.group),
		producer.WithInstanceName(instanceName()),
		producer.WithSendMsgTimeout(patience),
		// A retry would hide a failed send.
		producer.WithRetry(0),
	}, more...)
}

func (f *fixture) startProducer(options ...producer.Option) rocketmq.Producer {
	f.Helper()
	client, err := rocketmq.NewProducer(f.producerOptions(options...)...)
	f.ok(err)
	f.ok(client.Start())
	return client
}

func (f *fixture) consumerOptions(more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(resolver()),
		consumer.WithCredentials(account("application")),
		consumer.WithGroupName(f.group),
		consumer.WithInstance(instanceName()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

var everything = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}

// join starts a push consumer that delivers to the inbox.
func (f *fixture) join(box *inbox, selector consumer.MessageSelector, options ...consumer.Option) rocketmq.PushConsumer {
	f.Helper()
	client, err := rocketmq.NewPushConsumer(f.consumerOptions(options...)...)
	f.ok(err)
	f.ok(client.Subscribe(f.topic, selector, box.take))
	f.ok(client.Start())
	return client
}

// consume starts a push consumer that accepts everything.
func (f *fixture) consume(options ...consumer.Option) *inbox {
	f.Helper()
	box := &inbox{}
	f.join(box, everything, options...)
	return box
}

func (f *fixture) startPuller(topic string, selector consumer.MessageSelector, options ...consumer.Option) rocketmq.PullConsumer {
	f.Helper()
	client, err := rocketmq.NewPullConsumer(f.consumerOptions(options...)...)
	f.ok(err)
	f.ok(client.Subscribe(topic, selector))
	f.ok(client.Start())
	return client
}

func (f *fixture) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: f.topic, BrokerName: brokerName, QueueId: id}
}

func (f *fixture) message(body string) *primitive.Message {
	return primitive.NewMessage(f.topic, []byte(body))
}

func (f *fixture) send(messages ...*primitive.Message) *primitive.SendResult {
	f.Helper()
	return f.stored(f.producer.SendSync(ctx, messages...))
}

func (f *fixture) stored(result *primitive.SendResult, err error) *primitive.SendResult {
	f.Helper()
	f.ok(err)
	f.equal("send status", primitive.SendOK, result.Status)
	return result
}

// sendAll sends to the queues in turn, and returns the bodies.
func (f *fixture) sendAll(bodies ...string) []string {
	f.Helper()
	for _, body := range bodies {
		f.send(f.message(body))
	}
	return bodies
}

func numbered(prefix string, count int) []string {
	bodies := make([]string, count)
	for n := range bodies {
		bodies[n] = fmt.Sprintf("%s %02d", prefix, n)
	}
	return bodies
}

// deadLetter waits for the group's first dead letter.
func (f *fixture) deadLetter() delivery {
	f.Helper()
	topic := "%DLQ%" + f.group
	f.becomes("dead-letter queues", 1, func() any { return f.routedQueues(topic) })
	undertaker := *f
	undertaker.topic, undertaker.group = topic, f.group+"_dead"
	return f.await(undertaker.consume(), 1)[0]
}
