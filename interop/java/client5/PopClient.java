package interop;

import static interop.Fixture.TIMEOUT_MILLIS;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.mqclient.DoNothingClientRemotingProcessor;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.CommandCustomHeader;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.NotificationRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PeekMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PollingInfoRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** The client's own POP calls, which Apache's proxy is built on, for a fixture's topic and group. */
final class PopClient {
    static final String NO_POP = "4.9 has no POP";
    /** Outlasts any scenario. */
    static final long LONG_MILLIS = 600_000;

    private static final int ANY_QUEUE = -1;

    private final Fixture f;
    private final String broker;
    private final MQClientAPIExt api;

    PopClient(Fixture f) throws Exception {
        this.f = f;
        broker = f.brokerAddress();
        api = new MQClientAPIExt(
            new ClientConfig(), new NettyClientConfig(), new DoNothingClientRemotingProcessor(null), f.account.hook());
        api.start();
        f.onClose(api::shutdown);
    }

    /** Unless {@code options} say otherwise, it takes what there is, does not wait, and hides it for long. */
    CompletableFuture<List<MessageExt>> popAsync(Consumer<PopMessageRequestHeader> options) throws Exception {
        PopMessageRequestHeader request = new PopMessageRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(f.topic);
        request.setQueueId(ANY_QUEUE);
        request.setMaxMsgNums(32);
        request.setInvisibleTime(LONG_MILLIS);
        request.setInitMode(ConsumeInitMode.MIN);
        request.setBornTime(System.currentTimeMillis());
        options.accept(request);
        return api.popMessageAsync(broker, f.brokerName(), request, request.getPollTime() + TIMEOUT_MILLIS)
            .thenApply(result -> result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of());
    }

    List<MessageExt> pop(Consumer<PopMessageRequestHeader> options) throws Exception {
        return popAsync(options).get();
    }

    List<MessageExt> pop() throws Exception {
        return pop(request -> {});
    }

    /** Pops until it has this many messages. */
    List<MessageExt> take(int count, Consumer<PopMessageRequestHeader> options) throws Exception {
        List<MessageExt> taken = new ArrayList<>();
        Check.becomes("popped messages", count, () -> {
            taken.addAll(pop(options.andThen(request -> request.setMaxMsgNums(count - taken.size()))));
            return taken.size();
        });
        return taken;
    }

    List<MessageExt> take(int count) throws Exception {
        return take(count, request -> {});
    }

    void ack(MessageExt message) throws Exception {
        Check.equal("the ack's status", AckStatus.OK, tryAck(message));
    }

    AckStatus tryAck(MessageExt message) throws Exception {
        AckMessageRequestHeader request = new AckMessageRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(storedIn(message));
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(receipt(message));
        return api.ackMessageAsync(broker, request, TIMEOUT_MILLIS).get().getStatus();
    }

    void ackTogether(List<MessageExt> messages) throws Exception {
        List<String> receipts = messages.stream().map(PopClient::receipt).toList();
        AckResult result = api.batchAckMessageAsync(broker, f.topic, f.group, receipts, TIMEOUT_MILLIS).get();
        Check.equal("the batch's status", AckStatus.OK, result.getStatus());
    }

    /** Changes its invisibility, and gives it the new receipt. */
    void hide(MessageExt message, long millis) throws Exception {
        ChangeInvisibleTimeRequestHeader request = new ChangeInvisibleTimeRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(storedIn(message));
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(receipt(message));
        request.setInvisibleTime(millis);
        AckResult result = api.changeInvisibleTimeAsync(broker, f.brokerName(), request, TIMEOUT_MILLIS).get();
        Check.equal("the change's status", AckStatus.OK, result.getStatus());
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_POP_CK, result.getExtraInfo());
    }

    CompletableFuture<Boolean> hasMessage(long waitMillis) {
        NotificationRequestHeader request = new NotificationRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(f.topic);
        request.setQueueId(ANY_QUEUE);
        request.setPollTime(waitMillis);
        request.setBornTime(System.currentTimeMillis());
        return api.notification(broker, request, waitMillis + TIMEOUT_MILLIS);
    }

    // The client has the headers of the next two requests, but no method that sends them.

    List<MessageExt> peek() throws Exception {
        PeekMessageRequestHeader request = new PeekMessageRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(f.topic);
        request.setQueueId(ANY_QUEUE);
        request.setMaxMsgNums(32);
        return MessageDecoder.decodes(ByteBuffer.wrap(call(RequestCode.PEEK_MESSAGE, request).getBody()));
    }

    int waitingPops() throws Exception {
        PollingInfoRequestHeader request = new PollingInfoRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(f.topic);
        request.setQueueId(ANY_QUEUE);
        return Integer.parseInt(call(RequestCode.POLLING_INFO, request).getExtFields().get("pollingNum"));
    }

    private RemotingCommand call(int code, CommandCustomHeader header) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, header);
        RemotingCommand reply = api.getRemotingClient().invokeSync(broker, request, TIMEOUT_MILLIS);
        Check.that(reply.getCode() == 0, "the request succeeds: " + reply);
        return reply;
    }

    private String storedIn(MessageExt message) {
        return ExtraInfoUtil.getRealTopic(ExtraInfoUtil.split(receipt(message)), f.topic, f.group);
    }

    /** Null for a message that was pulled. */
    static String receipt(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    /** By the broker's clock, as is the deadline. */
    static long poppedAt(MessageExt message) {
        return ExtraInfoUtil.getPopTime(ExtraInfoUtil.split(receipt(message)));
    }

    static long deadline(MessageExt message) {
        return poppedAt(message) + ExtraInfoUtil.getInvisibleTime(ExtraInfoUtil.split(receipt(message)));
    }

    /** Each body, with how often it was delivered before. */
    static List<String> counted(List<MessageExt> messages) {
        return messages.stream().map(message -> Messages.body(message) + " " + message.getReconsumeTimes()).toList();
    }
}
