package interop;

import apache.rocketmq.v2.Broker;
import apache.rocketmq.v2.ClientType;
import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.FilterExpression;
import apache.rocketmq.v2.FilterType;
import apache.rocketmq.v2.HeartbeatRequest;
import apache.rocketmq.v2.HeartbeatResponse;
import apache.rocketmq.v2.Language;
import apache.rocketmq.v2.MessageQueue;
import apache.rocketmq.v2.MessagingServiceGrpc;
import apache.rocketmq.v2.MessagingServiceGrpc.MessagingServiceStub;
import apache.rocketmq.v2.ReceiveMessageRequest;
import apache.rocketmq.v2.ReceiveMessageResponse;
import apache.rocketmq.v2.Resource;
import apache.rocketmq.v2.Settings;
import apache.rocketmq.v2.Subscription;
import apache.rocketmq.v2.SubscriptionEntry;
import apache.rocketmq.v2.TelemetryCommand;
import apache.rocketmq.v2.UA;
import java.net.InetSocketAddress;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.java.misc.ClientId;
import org.apache.rocketmq.client.java.rpc.Signature;
import org.apache.rocketmq.shaded.com.google.protobuf.Duration;
import org.apache.rocketmq.shaded.grpc.netty.GrpcSslContexts;
import org.apache.rocketmq.shaded.grpc.netty.NettyChannelBuilder;
import org.apache.rocketmq.shaded.io.grpc.netty.shaded.io.netty.handler.ssl.SslContext;
import org.apache.rocketmq.shaded.io.grpc.netty.shaded.io.netty.handler.ssl.util.InsecureTrustManagerFactory;
import org.apache.rocketmq.shaded.io.grpc.stub.MetadataUtils;
import org.apache.rocketmq.shaded.io.grpc.stub.StreamObserver;

/**
 * Consumers that make the calls of an idle simple consumer, each on its own connection. They are bare stubs on shared
 * threads, because Apache's client takes several threads for each.
 *
 * <p>{@code IdleConsumers HOST PORT TLS BROKER TOPIC} takes the {@link Orders} {@code add GROUP COUNT} and
 * {@code check}. Both fail once any consumer has had an answer that an idle one should not.
 */
public final class IdleConsumers implements Orders {
    private static final int CONNECTING_AT_ONCE = 100;
    private static final int HEARTBEAT_SECONDS = 10;
    private static final Duration POLL = Duration.newBuilder().setSeconds(20).build();
    private static final int DEADLINE_SECONDS = 60;
    private static final FilterExpression ALL =
        FilterExpression.newBuilder().setType(FilterType.TAG).setExpression("*").build();

    private final InetSocketAddress address;
    private final SslContext tls;
    private final MessageQueue queue;
    private final ClientConfiguration configuration;
    private final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    private final Semaphore connecting = new Semaphore(CONNECTING_AT_ONCE);
    private final AtomicReference<String> firstProblem = new AtomicReference<>();

    private IdleConsumers(String[] args) throws Exception {
        address = new InetSocketAddress(args[0], Integer.parseInt(args[1]));
        configuration = ClientConfiguration.newBuilder().setEndpoints(args[0] + ":" + args[1]).build();
        tls = Boolean.parseBoolean(args[2])
            ? GrpcSslContexts.forClient().trustManager(InsecureTrustManagerFactory.INSTANCE).build() : null;
        Broker.Builder broker = Broker.newBuilder().setName(args[3]);
        queue = MessageQueue.newBuilder().setBroker(broker).setTopic(named(args[4])).setId(-1).build();
    }

    public static void main(String[] args) throws Exception {
        Harness.claimStandardOutput();
        new IdleConsumers(args).obey("ready");
    }

    @Override
    public Object carryOut(String verb, String rest) throws Exception {
        if (verb.equals("add")) {
            String[] words = rest.split(" ");
            for (int n = Integer.parseInt(words[1]); n > 0 && firstProblem.get() == null; n--) {
                Check.that(connecting.tryAcquire(DEADLINE_SECONDS, TimeUnit.SECONDS), "Settings are answered");
                add(named(words[0]));
            }
        }
        Check.equal("the first problem", null, firstProblem.get());
        return "done";
    }

    private void add(Resource group) throws Exception {
        NettyChannelBuilder channel = NettyChannelBuilder.forAddress(address).directExecutor().disableRetry();
        var headers = MetadataUtils.newAttachHeadersInterceptor(Signature.sign(configuration, new ClientId()));
        var connection = (tls == null ? channel.usePlaintext() : channel.sslContext(tls)).build();
        MessagingServiceStub stub = MessagingServiceGrpc.newStub(connection).withInterceptors(headers);
        CompletableFuture<Void> hasSettings = new CompletableFuture<>();
        hasSettings.thenRun(() -> {
            connecting.release();
            timer.scheduleWithFixedDelay(() -> beat(stub, group), 0, HEARTBEAT_SECONDS, TimeUnit.SECONDS);
            receive(stub, group);
        });
        Answers<TelemetryCommand> commands = new Answers<>(command -> {
            expect(command.hasSettings(), command);
            hasSettings.complete(null);
        }, () -> expect(false, "the end of a Telemetry stream"));
        stub.telemetry(commands).onNext(TelemetryCommand.newBuilder().setSettings(settings(group)).build());
    }

    private Settings settings(Resource group) {
        var entry = SubscriptionEntry.newBuilder().setTopic(queue.getTopic()).setExpression(ALL);
        var subscription = Subscription.newBuilder().setGroup(group).setLongPollingTimeout(POLL);
        return Settings.newBuilder()
            .setClientType(ClientType.SIMPLE_CONSUMER)
            .setSubscription(subscription.addSubscriptions(entry))
            .setUserAgent(UA.newBuilder().setLanguage(Language.JAVA).setVersion("5.2.2").setHostname("localhost"))
            .build();
    }

    private void beat(MessagingServiceStub stub, Resource group) {
        var request = HeartbeatRequest.newBuilder().setGroup(group).setClientType(ClientType.SIMPLE_CONSUMER).build();
        Consumer<HeartbeatResponse> check = answer -> expect(answer.getStatus().getCode() == Code.OK, answer);
        stub.withDeadlineAfter(DEADLINE_SECONDS, TimeUnit.SECONDS).heartbeat(request, new Answers<>(check, () -> {}));
    }

    /** Again and again. */
    private void receive(MessagingServiceStub stub, Resource group) {
        var request = ReceiveMessageRequest.newBuilder().setGroup(group).setMessageQueue(queue).setFilterExpression(ALL)
            .setBatchSize(32).setInvisibleDuration(POLL).setLongPollingTimeout(POLL).build();
        Consumer<ReceiveMessageResponse> check = frame ->
            expect(frame.hasDeliveryTimestamp() || frame.getStatus().getCode() == Code.MESSAGE_NOT_FOUND, frame);
        stub.withDeadlineAfter(DEADLINE_SECONDS, TimeUnit.SECONDS)
            .receiveMessage(request, new Answers<>(check, () -> receive(stub, group)));
    }

    private void expect(boolean isFine, Object answer) {
        if (!isFine) {
            firstProblem.compareAndSet(null, answer.toString());
            // Or `add` would wait for a consumer that has failed.
            connecting.release();
        }
    }

    private static Resource named(String name) {
        return Resource.newBuilder().setName(name).build();
    }

    private final class Answers<T> implements StreamObserver<T> {
        private final Consumer<T> each;
        private final Runnable atTheEnd;

        Answers(Consumer<T> each, Runnable atTheEnd) {
            this.each = each;
            this.atTheEnd = atTheEnd;
        }

        @Override
        public void onNext(T answer) {
            each.accept(answer);
        }

        @Override
        public void onError(Throwable failure) {
            expect(false, failure + "; " + failure.getCause());
        }

        @Override
        public void onCompleted() {
            atTheEnd.run();
        }
    }
}
