package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The Java half of the Rust client's {@code with_java} tests.
 *
 * <p>{@code Partner NAMESRV TOPIC GROUP} reads an order a line, and answers each with "ok" and its result, or with
 * what went wrong. It ends with its input.
 */
public final class Partner {
    /** A longer body is reported by its checksum. */
    private static final int MAX_QUOTED = 100;

    private final Fixture f;
    private final String topic;
    private final String group;
    private final List<String> received = new CopyOnWriteArrayList<>();
    private final DefaultMQProducer plainProducer;
    private DefaultMQPushConsumer consumer;

    private Partner(String namesrv, String topic, String group) throws Exception {
        f = new Fixture("partner", "any", namesrv);
        this.topic = topic;
        this.group = group;
        plainProducer = producer("plain");
    }

    public static void main(String[] args) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err);
        Partner partner = new Partner(args[0], args[1], args[2]);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String order = orders.readLine(); order != null; order = orders.readLine()) {
            try {
                answers.println("ok " + partner.obey(order.split(" ", 3)));
            } catch (Exception | AssertionError failure) {
                failure.printStackTrace();
                answers.println(failure.toString().replace('\n', ' '));
            }
            answers.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    private Object obey(String[] words) throws Exception {
        return switch (words[0]) {
            case "send" -> {
                System.setProperty("rocketmq.message.compressType", words[1]);
                yield producer(words[1]).send(message(words[2])).getSendStatus();
            }
            case "keyed" -> {
                var sent = plainProducer.send(message("1"), new SelectMessageQueueByHash(), words[1]);
                yield sent.getMessageQueue().getQueueId();
            }
            case "request" -> request(words[1]);
            case "consume" -> consume(words[1].equals("orderly"));
            case "received" -> {
                Check.soon(() -> Check.atLeast("the messages received", Long.parseLong(words[1]), received.size()));
                yield String.join(" ", received);
            }
            case "queues" -> queues();
            case "inspect" -> Check.eventually(this::inspectOtherMember);
            case "stop" -> {
                consumer.shutdown();
                yield "stopped";
            }
            default -> throw new IllegalArgumentException(words[0]);
        };
    }

    private Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    private DefaultMQProducer producer(String name) throws Exception {
        DefaultMQProducer producer = f.start(new DefaultMQProducer(group + "_" + name));
        // Without the route, which a cold JVM may fail to get in time, it would borrow the default topic's.
        Check.soon(() -> {
            Fixture.instanceOf(producer).updateTopicRouteInfoFromNameServer(topic);
            var routes = producer.getDefaultMQProducerImpl().getTopicPublishInfoTable();
            Check.that(routes.get(topic).ok(), "the route is known");
        });
        return producer;
    }

    private String request(String body) throws Exception {
        Check.soon(() -> f.admin().examineProducerConnectionInfo(plainProducer.getProducerGroup(), topic));
        CompletableFuture<Message> reply = new CompletableFuture<>();
        // The 5.3 client reports an empty reply as soon as the request is stored, so its blocking form is no use.
        plainProducer.request(message(body), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                Optional.ofNullable(message).ifPresent(reply::complete);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, Check.PATIENCE_MILLIS);
        return Messages.body(reply.get());
    }

    private String consume(boolean orderly) throws Exception {
        consumer = new DefaultMQPushConsumer(group);
        consumer.subscribe(topic, "*");
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                messages.forEach(this::take);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                messages.forEach(this::take);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        f.start(consumer);
        return "started";
    }

    private void take(MessageExt message) {
        byte[] body = message.getBody();
        String text = body.length > MAX_QUOTED ? "crc" + UtilAll.crc32(body) : new String(body, UTF_8);
        received.add(text);
        if (MessageUtil.getReplyToClient(message) != null) {
            try {
                plainProducer.send(MessageUtil.createReplyMessage(message, ("java-" + text).getBytes(UTF_8)));
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
        }
    }

    private String queues() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().entrySet().stream()
            .filter(held -> held.getKey().getTopic().equals(topic) && !held.getValue().isDropped())
            .map(held -> String.valueOf(held.getKey().getQueueId()))
            .collect(Collectors.joining(" "));
    }

    /** As {@code mqadmin consumerStatus} does. */
    private String inspectOtherMember() throws Exception {
        var admin = f.admin();
        String id = admin.examineConsumerConnectionInfo(group).getConnectionSet().stream()
            .filter(member -> member.getLanguage().name().equals("RUST"))
            .findFirst().orElseThrow().getClientId();
        var info = admin.getConsumerRunningInfo(group, id, false);
        Check.that(info.formatString().contains(topic), "the report names the topic");
        var offsets = info.getMqTable().entrySet().stream()
            .filter(held -> held.getKey().getTopic().equals(topic))
            .mapToLong(held -> held.getValue().getCommitOffset())
            .summaryStatistics();
        return offsets.getCount() + " queues, " + offsets.getSum() + " committed";
    }
}
