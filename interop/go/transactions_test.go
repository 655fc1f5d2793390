package interop

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The two versions of the client spell this one differently.
const undecided = primitive.RollbackMessageState + 1

// greeting is sent and rolled back only so that the client gets to know the broker.
const greeting = "hello, broker"

// ledger decides by a message's body: at first, and when the broker checks back.
type ledger struct {
	first, checked map[string]primitive.LocalTransactionState
	checks         chan *primitive.MessageExt
}

func (l ledger) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	if string(message.Body) == greeting {
		return primitive.RollbackMessageState
	}
	if state, decided := l.first[string(message.Body)]; decided {
		return state
	}
	return undecided
}

func (l ledger) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	l.checks <- message
	return l.checked[string(message.Body)]
}

var decisions = map[string]primitive.LocalTransactionState{
	"commit":   primitive.CommitMessageState,
	"rollback": primitive.RollbackMessageState,
}

// transact sends "rollback" and then "commit", and returns their unique ids.
func (f *fixture) transact(l ledger) map[string]string {
	f.Helper()
	// A group of its own, or the broker might check back with the plain producer.
	bank := *f
	bank.group += "_bank"
	client, err := rocketmq.NewTransactionProducer(l, bank.producerOptions()...)
	f.ok(err)
	f.ok(client.Start())
	send := func(body string) string {
		result, err := client.SendMessageInTransaction(ctx, f.message(body))
		f.ok(err)
		return f.stored(result.SendResult, nil).MsgID
	}
	send(greeting)
	f.awaitProducer(bank.group)
	return map[string]string{"rollback": send("rollback"), "commit": send("commit")}
}

func (f *fixture) awaitOnlyTheCommit(ids map[string]string) {
	f.Helper()
	box := f.consume()
	f.equal("unique id", ids["commit"], f.await(box, 1)[0].MsgId)
	f.equal("offset of the next message", int64(1), f.send(f.message("next")).QueueOffset)
	f.awaitExactly(box, "commit", "next")
}

func TestOnlyACommittedMessageIsDelivered(t *testing.T) {
	f := setUp(t, 1)
	// A check-back would get no answer, so only the first decision can commit.
	f.awaitOnlyTheCommit(f.transact(ledger{first: decisions}))
}

func TestUndecidedMessageIsSettledByACheckBack(t *testing.T) {
	f := setUp(t, 1)
	checks := make(chan *primitive.MessageExt, 16)
	ids := f.transact(ledger{checked: decisions, checks: checks})

	checked := map[string]string{}
	for len(checked) < len(ids) {
		check := receive(f, "a check-back", checks)
		f.equal("topic", f.topic, check.Topic)
		checked[string(check.Body)] = check.TransactionId
	}
	f.equal("transaction ids", ids, checked)
	f.awaitOnlyTheCommit(ids)
}
