package interop

import (
	"strconv"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestGroupResumesWhereItStopped(t *testing.T) {
	f := setUp(t, 1)
	before := &inbox{}
	member := f.join(before, everything)
	f.awaitExactly(before, f.sendAll(numbered("before", 5)...)...)
	f.awaitCommitted(0, 5)
	f.ok(member.Shutdown())
	f.awaitMembers(0)

	bodies := f.sendAll(numbered("after", 5)...)
	f.awaitExactly(f.consume(), bodies...)
}

func TestMembersShareQueuesAndTakeOverFromOneThatLeaves(t *testing.T) {
	f := setUp(t, 4)
	staying, leaving := f.consume(), &inbox{}
	leaver := f.join(leaving, everything)
	// A round puts one message in each queue. It counts the ones that each member gets.
	round := 0
	shares := func() any {
		round++
		body := "round " + strconv.Itoa(round)
		f.sendAll(body, body, body, body)
		count := func(box *inbox) (total int) {
			for _, got := range box.bodies() {
				if got == body {
					total++
				}
			}
			return total
		}
		f.becomes("the whole round has arrived", true, func() any { return count(staying)+count(leaving) >= 4 })
		return []int{count(staying), count(leaving)}
	}

	f.becomes("shares", []int{2, 2}, shares)
	// This also outlasts the rebalance's heartbeats. Apache keeps a member whose last one it handles after the close.
	for queue := 0; queue < 4; queue++ {
		f.awaitCommitted(queue, round)
	}
	f.ok(leaver.Shutdown())
	f.becomes("shares", []int{4, 0}, shares)
}

func TestBroadcastReachesEveryMember(t *testing.T) {
	f := setUp(t, 2)
	broadcasting := consumer.WithConsumerModel(consumer.BroadCasting)
	first, second := f.consume(broadcasting), f.consume(broadcasting)
	bodies := f.sendAll(numbered("news", 6)...)
	f.awaitExactly(first, bodies...)
	f.awaitExactly(second, bodies...)
}

func TestTagsSelectMessages(t *testing.T) {
	f := setUp(t, 1)
	box := &inbox{}
	f.join(box, consumer.MessageSelector{Type: consumer.TAG, Expression: "red || blue"})
	for _, tag := range []string{"green", "red", "", "blue"} {
		f.send(f.message("is " + tag).WithTag(tag))
	}
	f.awaitExactly(box, "is red", "is blue")
}

func TestTagOutsideAsciiSelectsItsMessages(t *testing.T) {
	f := setUp(t, 1)
	box := &inbox{}
	f.join(box, consumer.MessageSelector{Type: consumer.TAG, Expression: "已付"})
	for _, tag := range []string{"未付", "已付"} {
		f.send(f.message(tag).WithTag(tag))
	}
	f.awaitExactly(box, "已付")
}

func TestSqlSelectsMessages(t *testing.T) {
	f := setUp(t, 1)
	box := &inbox{}
	f.join(box, consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'order' AND amount BETWEEN 3 AND 5"})
	f.send(f.message("no amount").WithTag("order"))
	for _, tag := range []string{"refund", "order"} {
		for _, amount := range []string{"2", "6", "3", "5"} {
			message := f.message(tag + " " + amount).WithTag(tag)
			message.WithProperty("amount", amount)
			f.send(message)
		}
	}
	f.awaitExactly(box, "order 3", "order 5")
}

func TestPullReadsFromAnOffsetAndCommitsByHand(t *testing.T) {
	f := setUp(t, 1)
	bodies := f.sendAll(numbered("pulled", 6)...)
	puller := f.startPuller(f.topic, everything)
	pull := func(offset int64) *primitive.PullResult {
		result, err := puller.PullFrom(ctx, f.queue(0), offset, 3)
		f.ok(err)
		return result
	}
	// Apache acknowledges a message before it can be read.
	f.becomes("the queue's end", int64(6), func() any { return pull(0).MaxOffset })

	result := pull(2)
	f.equal("bodies", bodies[2:5], bodiesOf(result.GetMessageExts()))
	f.equal("next offset", int64(5), result.NextBeginOffset)
	f.equal("status past the end", primitive.PullOffsetIllegal, pull(99).Status)

	f.becomes("committed offset", "5", func() any {
		// The client commits only for queues that its first rebalance has given it.
		f.ok(puller.UpdateOffset(f.queue(0), result.NextBeginOffset))
		f.ok(puller.PersistOffset(ctx, f.topic))
		return f.committed(0)
	})
}

func TestPollHandsOverMessagesAndCommitsAcknowledgements(t *testing.T) {
	f := setUp(t, 1)
	bodies := f.sendAll(numbered("polled", 6)...)
	puller := f.startPuller(f.topic, everything)
	var polled []string
	f.becomes("bodies", bodies, func() any {
		if request, err := puller.Poll(ctx, time.Second); !consumer.IsNoNewMsgError(err) {
			f.ok(err)
			polled = append(polled, bodiesOf(request.GetMsgList())...)
			puller.ACK(ctx, request, consumer.ConsumeSuccess)
		}
		return sorted(polled)
	})
	f.ok(puller.PersistOffset(ctx, f.topic))
	f.awaitCommitted(0, 6)
}
