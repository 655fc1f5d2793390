package interop;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

final class Transports {
    private static final int SEND_MESSAGE_V2 = 310;

    private Transports() {}

    @Scenario(setup = Scenario.Setup.SERVE)
    static void serveCarriesMessagesWithNoSettings(Fixture f) throws Exception {
        f.roundTrip();
    }

    @Scenario(properties = "rocketmq.serialize.type=ROCKETMQ")
    static void binaryHeadersCarryMessages(Fixture f) throws Exception {
        Check.equal("header encoding", SerializeType.ROCKETMQ, RemotingCommand.getSerializeTypeConfigInThisServer());
        f.roundTrip();
    }

    @Scenario
    static void vipChannelTakesSendsTwoPortsDown(Fixture f) throws Exception {
        f.createTopic(1);
        Wiretap wiretap = new Wiretap();
        DefaultMQProducer producer = new DefaultMQProducer(f.group, wiretap);
        producer.setVipChannelEnabled(true);
        Fixture.stored(f.start(producer).send(f.message("vip")));

        Check.equal("port", port(f.brokerAddress()) - 2, port(wiretap.successes(SEND_MESSAGE_V2).get(0).address()));
        MessageExt stored = f.read(f.queue(0), 1).get(0);
        Check.equal("body", "vip", Messages.body(stored));
        Check.equal("store port", port(f.brokerAddress()), ((InetSocketAddress) stored.getStoreHost()).getPort());
    }

    private static int port(String address) {
        return Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
    }

    @Scenario(setup = Scenario.Setup.IPV6)
    static void ipv6HostsFitInRecordsAndIds(Fixture f) throws Exception {
        MessageExt message = f.roundTrip().get(0).message();

        InetAddress loopback = InetAddress.getByName("::1");
        Check.equal("born host", loopback, ((InetSocketAddress) message.getBornHost()).getAddress());
        Check.equal("store host", loopback, ((InetSocketAddress) message.getStoreHost()).getAddress());
        String id = ((MessageClientExt) message).getOffsetMsgId();
        Check.equal("length of the offset id", 56, id.length());
        Check.equal("body by id", Messages.body(message), Messages.body(Lookups.byOffsetId(f, id)));

        var batch = Fixture.stored(f.producer().send(List.of(f.message("a"), f.message("b"))));
        String second = batch.getOffsetMsgId().split(",")[1];
        Check.equal("batch item by id", "b", Messages.body(Lookups.byOffsetId(f, second)));
    }
}
