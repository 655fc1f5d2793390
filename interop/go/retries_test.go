package interop

import (
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func attempts(box *inbox) []int {
	return each(box.deliveries(), func(d delivery) int { return d.attempt })
}

func TestFailedMessageComesBackLaterEachTime(t *testing.T) {
	f := setUp(t, 1)
	f.expectRetries()
	box := &inbox{answer: func(d delivery) consumer.ConsumeResult {
		if d.attempt < 2 {
			return consumer.ConsumeRetryLater
		}
		return consumer.ConsumeSuccess
	}}
	f.join(box, everything)
	sent := f.send(f.message("third time lucky").WithTag("fragile"))

	got := f.await(box, 3)
	f.equal("attempts", []int{0, 1, 2}, attempts(box))
	for n, wait := range []time.Duration{time.Second, 2 * time.Second} {
		retry := got[n+1]
		f.equal("body", "third time lucky", retry.body)
		f.equal("tag", "fragile", retry.GetTags())
		f.equal("unique id", sent.MsgID, retry.MsgId)
		f.equal("first topic", f.topic, retry.GetProperty("RETRY_TOPIC"))
		f.waitedAtLeast("the retry", wait, retry.at.Sub(got[n].at))
	}
}

func TestMessageOutOfRetriesBecomesADeadLetter(t *testing.T) {
	f := setUp(t, 1)
	f.expectRetries()
	box := &inbox{answer: func(delivery) consumer.ConsumeResult { return consumer.ConsumeRetryLater }}
	f.join(box, everything, consumer.WithMaxReconsumeTimes(1))
	sent := f.send(f.message("poison"))

	letter := f.deadLetter()
	f.equal("dead letter", "poison", letter.body)
	f.equal("unique id", sent.MsgID, letter.MsgId)
	f.equal("attempts", []int{0, 1}, attempts(box))
}

func TestOrderlyConsumerRetriesInPlaceThenMovesOn(t *testing.T) {
	f := setUp(t, 1)
	box := &inbox{answer: func(d delivery) consumer.ConsumeResult {
		if d.body == "poison" {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}}
	f.sendAll("before", "poison", "after")
	f.join(box, everything, consumer.WithConsumerOrder(true), consumer.WithMaxReconsumeTimes(1),
		consumer.WithSuspendCurrentQueueTimeMillis(100*time.Millisecond))

	f.equal("dead letter", "poison", f.deadLetter().body)
	// This client tries once more than its limit says.
	f.becomes("deliveries", []string{"before", "poison", "poison", "poison", "after"}, func() any { return box.bodies() })
}
