package interop

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"strconv"
	"time"
)

// Requests that an operator's tools send, and the Go client cannot.
const (
	queryMessage           = 12
	queryConsumerOffset    = 14
	getConsumerList        = 38
	getTopicStats          = 202
	getConsumerConnections = 203
	getProducerConnections = 204
	resetOffset            = 222
	getConsumerStatus      = 223
	getRunningInfo         = 307
	consumeDirectly        = 309
)

type fields map[string]string

type reply struct {
	Code      int
	Remark    string
	ExtFields fields
	body      []byte
}

func signed(request fields) fields {
	operator := account("operator")
	if operator.IsEmpty() {
		return request
	}
	all, names := fields{"AccessKey": operator.AccessKey}, []string{"AccessKey"}
	for name, value := range request {
		all[name], names = value, append(names, name)
	}
	signature := hmac.New(sha1.New, []byte(operator.SecretKey))
	for _, name := range sorted(names) {
		signature.Write([]byte(all[name]))
	}
	all["Signature"] = base64.StdEncoding.EncodeToString(signature.Sum(nil))
	return all
}

// ask puts one request to the broker, as Apache's 4.9 admin tools would.
func (f *fixture) ask(code int, request fields) reply {
	f.Helper()
	header, err := json.Marshal(map[string]any{
		"code": code, "extFields": signed(request), "flag": 0, "language": "JAVA", "opaque": 1, "version": 409,
	})
	f.ok(err)
	peer, err := dial("tcp", broker)
	f.ok(err)
	defer peer.Close()
	f.ok(peer.SetDeadline(time.Now().Add(patience)))
	sizes := struct{ Frame, Header uint32 }{uint32(4 + len(header)), uint32(len(header))}
	f.ok(binary.Write(peer, binary.BigEndian, sizes))
	_, err = peer.Write(header)
	f.ok(err)

	f.ok(binary.Read(peer, binary.BigEndian, &sizes))
	frame := make([]byte, sizes.Frame-4)
	_, err = io.ReadFull(peer, frame)
	f.ok(err)
	answer := reply{body: frame[sizes.Header:]}
	f.ok(json.Unmarshal(frame[:sizes.Header], &answer))
	return answer
}

// demand returns the body of a request that has to succeed.
func (f *fixture) demand(code int, request fields) []byte {
	f.Helper()
	answer := f.ask(code, request)
	if answer.Code != 0 {
		f.Fatalf("request %d got code %d: %s", code, answer.Code, answer.Remark)
	}
	return answer.body
}

// committed is the group's offset as the broker has it, or empty.
func (f *fixture) committed(queue int) string {
	f.Helper()
	request := fields{"consumerGroup": f.group, "topic": f.topic, "queueId": strconv.Itoa(queue)}
	return f.ask(queryConsumerOffset, request).ExtFields["offset"]
}

func (f *fixture) awaitCommitted(queue, offset int) {
	f.Helper()
	f.becomes("committed offset", strconv.Itoa(offset), func() any { return f.committed(queue) })
}

// awaitProducer returns once the broker can reach a producer of the group. The client says so in a heartbeat, a
// second after it starts and then every 30 s, and only to brokers that it has already sent to.
func (f *fixture) awaitProducer(group string) {
	f.Helper()
	f.becomes("code for the connections of "+group, 0, func() any {
		return f.ask(getProducerConnections, fields{"producerGroup": group}).Code
	})
}

// awaitMembers returns the client ids of the group once there are this many.
func (f *fixture) awaitMembers(count int) (ids []string) {
	f.Helper()
	f.becomes("members", count, func() any {
		var list struct{ ConsumerIdList []string }
		if answer := f.ask(getConsumerList, fields{"consumerGroup": f.group}); answer.Code == 0 {
			f.ok(json.Unmarshal(answer.body, &list))
		}
		ids = list.ConsumerIdList
		return len(ids)
	})
	return ids
}
