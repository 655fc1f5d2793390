package interop

import (
	"context"
	"fmt"
	"reflect"
	"sort"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// patience is how long anything may take. Only a failing scenario waits this long.
const patience = 60 * time.Second

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) equal(what string, expected, actual any) {
	f.Helper()
	if !reflect.DeepEqual(expected, actual) {
		f.Fatalf("%s: expected %.400s, got %.400s", what, fmt.Sprint(expected), fmt.Sprint(actual))
	}
}

func (f *fixture) waitedAtLeast(what string, least, actual time.Duration) {
	f.Helper()
	// The broker counts in whole milliseconds.
	if actual < least-time.Millisecond {
		f.Fatalf("%s came after %v, before its %v were over", what, actual, least)
	}
}

func (f *fixture) becomes(what string, expected any, actual func() any) {
	f.Helper()
	last := actual()
	for start := time.Now(); !reflect.DeepEqual(expected, last) && time.Since(start) < patience; last = actual() {
		time.Sleep(100 * time.Millisecond)
	}
	f.equal(what, expected, last)
}

func receive[T any](f *fixture, what string, channel <-chan T) (value T) {
	f.Helper()
	select {
	case value = <-channel:
	case <-time.After(patience):
		f.Fatalf("waited in vain for %s", what)
	}
	return value
}

// delivery copies what the client changes in a message that it retries.
type delivery struct {
	*primitive.MessageExt
	body    string
	attempt int
	at      time.Time
}

// inbox records what a push consumer is handed. Without an answer function it accepts everything.
type inbox struct {
	answer   func(delivery) consumer.ConsumeResult
	lock     sync.Mutex
	received []delivery
}

func (box *inbox) take(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	// Consumers hand over one message at a time unless told otherwise.
	message := messages[0]
	arrived := delivery{message, string(message.Body), int(message.ReconsumeTimes), time.Now()}
	box.lock.Lock()
	box.received = append(box.received, arrived)
	box.lock.Unlock()
	if box.answer == nil {
		return consumer.ConsumeSuccess, nil
	}
	return box.answer(arrived), nil
}

func (box *inbox) deliveries() []delivery {
	box.lock.Lock()
	defer box.lock.Unlock()
	return append([]delivery{}, box.received...)
}

// bodies are in order of arrival.
func (box *inbox) bodies() []string {
	return each(box.deliveries(), func(d delivery) string { return d.body })
}

func (f *fixture) await(box *inbox, count int) []delivery {
	f.Helper()
	f.becomes("deliveries", count, func() any { return len(box.deliveries()) })
	return box.deliveries()
}

// awaitExactly waits for these bodies, each as often as it is listed, in any order, and no others.
func (f *fixture) awaitExactly(box *inbox, bodies ...string) {
	f.Helper()
	f.becomes("bodies", sorted(bodies), func() any { return sorted(box.bodies()) })
}

func sorted(texts []string) []string {
	copied := append([]string{}, texts...)
	sort.Strings(copied)
	return copied
}

func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for n, item := range items {
		converted[n] = convert(item)
	}
	return converted
}

func bodiesOf(messages []*primitive.MessageExt) []string {
	return each(messages, func(message *primitive.MessageExt) string { return string(message.Body) })
}
