package interop;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Notes a client's answered requests, to show that a scenario took the path it is named after. */
final class Wiretap implements RPCHook {
    record Exchange(String address, int code, String body, int responseCode) {}

    private final List<Exchange> exchanges = new CopyOnWriteArrayList<>();

    @Override
    public void doBeforeRequest(String address, RemotingCommand request) {}

    @Override
    public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {
        if (response != null) {
            String body = request.getBody() == null ? "" : new String(request.getBody(), StandardCharsets.UTF_8);
            exchanges.add(new Exchange(address, request.getCode(), body, response.getCode()));
        }
    }

    DefaultMQPushConsumer consumer(String group) {
        return new DefaultMQPushConsumer(group, this, new AllocateMessageQueueAveragely());
    }

    List<Exchange> successes(int code) {
        return exchanges.stream().filter(exchange -> exchange.code() == code && exchange.responseCode() == 0).toList();
    }
}
