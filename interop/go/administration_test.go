package interop

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func (f *fixture) topicIsListed() any {
	list, err := f.admin.FetchAllTopicList(ctx)
	f.ok(err)
	for _, topic := range list.TopicList {
		if topic == f.topic {
			return true
		}
	}
	return false
}

func (f *fixture) mentions(what string, text []byte, part string) {
	f.Helper()
	if !strings.Contains(string(text), part) {
		f.Fatalf("%s lacks %s: %.600s", what, part, text)
	}
}

func TestTopicIsCreatedResizedAndDeleted(t *testing.T) {
	f := setUp(t, 2)
	f.equal("the topic is listed", true, f.topicIsListed())
	f.createTopic(f.topic, 5)

	f.becomes("the topic is listed", false, func() any {
		// On Apache a registration that is under way can bring the route back.
		f.ok(f.admin.DeleteTopic(ctx, admin.WithTopicDelete(f.topic), admin.WithBrokerAddrDelete(broker)))
		return f.topicIsListed()
	})
	// The client ignores the broker's answer to a deletion.
	f.equal("code for statistics of the topic", 17, f.ask(getTopicStats, fields{"topic": f.topic}).Code)
}

func TestConsumerCreatesAGroupWithTheDefaults(t *testing.T) {
	f := setUp(t, 1)
	f.consume()
	f.awaitMembers(1)

	groups, err := f.admin.GetAllSubscriptionGroup(ctx, broker, patience)
	f.ok(err)
	f.equal("group", admin.SubscriptionGroupConfig{
		GroupName: f.group, ConsumeEnable: true, ConsumeFromMinEnable: true, ConsumeBroadcastEnable: true,
		RetryMaxTimes: 16, RetryQueueNums: 1, WhichBrokerWhenConsumeSlowly: 1, NotifyConsumerIdsChangedEnable: true,
	}, groups.SubscriptionGroupTable[f.group])
}

func TestOperatorSeesAMembersConnectionAndState(t *testing.T) {
	f := setUp(t, 1)
	box := &inbox{}
	f.join(box, consumer.MessageSelector{Type: consumer.TAG, Expression: "red"})
	id := f.awaitMembers(1)[0]

	type connection struct{ ClientId, Language string }
	var group struct {
		ConnectionSet     []connection
		SubscriptionTable map[string]struct{ SubString string }
	}
	f.ok(json.Unmarshal(f.demand(getConsumerConnections, fields{"consumerGroup": f.group}), &group))
	f.equal("connections", []connection{{id, "GO"}}, group.ConnectionSet)
	f.equal("subscription", "red", group.SubscriptionTable[f.topic].SubString)

	// Asked first, because the client cannot always encode its statistics once it has consumed something.
	info := f.demand(getRunningInfo, fields{"consumerGroup": f.group, "clientId": id, "jstackEnable": "false"})
	f.mentions("running info", info, `"subString":"red"`)
	f.send(f.message("seen").WithTag("red"))
	f.await(box, 1)
	status := f.demand(getConsumerStatus, fields{"group": f.group, "topic": f.topic})
	f.mentions("consumer status", status, id)
	f.mentions("consumer status", status, `"topic":"`+f.topic+`"`)
}

func TestOperatorHandsAMessageToAMemberAgain(t *testing.T) {
	f := setUp(t, 1)
	box := f.consume()
	sent := f.send(f.message("again"))
	f.await(box, 1)

	result := f.demand(consumeDirectly, fields{
		"consumerGroup": f.group, "clientId": f.awaitMembers(1)[0], "msgId": sent.OffsetMsgID, "topic": f.topic,
	})
	f.mentions("result", result, `"consumeResult":0`)
	f.awaitExactly(box, "again", "again")
}

func TestOperatorRewindsARunningGroup(t *testing.T) {
	f := setUp(t, 1)
	box := f.consume()
	f.awaitExactly(box, f.sendAll("one", "two")...)
	f.awaitCommitted(0, 2)

	f.demand(resetOffset, fields{"group": f.group, "topic": f.topic, "timestamp": "1", "isForce": "true"})
	f.awaitExactly(box, "one", "two", "one", "two")
}
