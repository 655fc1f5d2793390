"""What a client can do from behind forwarded ports. The scenarios share one cluster, and take turns."""

import json
from contextlib import ExitStack
from functools import partial

from ...deployment import Broker
from ...wire import Json
from ..clusters.checks import becomes, eventually, expect, expect_equal, soon
from .clients import PROTOCOLS, Application, Protocol, refusal
from .forwarded_site import REPLICA_SETS, Side, Site

# Neither this machine's disk nor what other scenarios have left unread is a finding.
_DOCTOR = "doctor --json --disk-limit 100 --patience 1h"


def without_the_listener_remoting_fails(site: Site) -> None:
    """The control: the same gateway, but to `listenPort`. Only gRPC works so, as its routes name what was dialled."""
    topic = site.create_topic("unnamed")
    clients = site.outside.clients
    with clients.open("remoting", site.unnamed, topic) as java:
        why = refusal(java)
    expect(any(master.address in why for master in site.masters()), f"it fails to reach an inside address: {why}")
    findings = json.loads(clients.attempt(site.unnamed, _DOCTOR).stdout)
    expect("unreachable-address" in _column(findings, "kind"), f"doctor finds the cause: {findings}")
    with clients.open("grpc", site.unnamed, topic) as python:
        _send_to_every_broker(site, python, topic, "grpc")


def each_side_receives_what_the_other_sent(site: Site) -> None:
    """Each protocol has one group, whose member moves from outside to inside and goes on where the first stopped."""
    topic = site.create_topic("both-ways")
    for sending, receiving in ((site.inside, site.outside), (site.outside, site.inside)):
        with ExitStack() as stack:
            consumers = _join_with_both(stack, receiving, topic)
            sent = _send_with_both(site, sending, topic)
            for protocol, consumer in consumers.items():
                consumer.await_exactly(sent)
                _await_no_lag(site, f"{topic}-{protocol}")


def members_on_both_sides_share_a_group(site: Site) -> None:
    topic = site.create_topic("shared")
    for protocol in PROTOCOLS:
        with site.inside.open(protocol, topic) as near, site.outside.open(protocol, topic) as far:
            _share(near, far, f"{topic}-{protocol}")


def _share(near: Application, far: Application, group: str) -> None:
    for member in (near, far):
        member.join(group)
    sent: list[str] = []

    def both_have_some() -> bool:
        sent.append(f"{group}-{len(sent)}")
        far.send(sent[-1])
        return all(set(member.bodies()) & set(sent) for member in (near, far))

    soon("each member gets a share", both_have_some)
    _await_all(sent, near, far)


def failed_message_comes_again(site: Site) -> None:
    topic = site.create_topic("retries")
    with ExitStack() as stack:
        consumers = _join_with_both(stack, site.outside, topic, fails_once=True)
        sent = _send_to_every_broker(site, consumers["remoting"], topic, "flaky")
        for protocol, consumer in consumers.items():
            consumer.await_exactly(sent * 2)
            expect_equal(f"{protocol}'s retries", sorted([0, 1] * len(sent)), sorted(_received(consumer, "retries")))
    # A Java client that cannot send a message back retries it by itself.
    for master in site.masters():
        expect(master.queue_end(f"%RETRY%{topic}-remoting", 0), f"{master} has stored a retry")


def brokers_check_back_on_a_transaction(site: Site) -> None:
    for protocol in PROTOCOLS:
        topic = site.create_topic(f"transactions-{protocol}")
        with site.outside.open(protocol, topic) as application:
            application.join(topic)
            sent = [f"undecided-{number}" for number in range(len(REPLICA_SETS))]
            for body in sent:
                application.send(body, undecided=True)
            application.await_exactly(sent)
            expect_equal(f"what {protocol} was asked about", set(sent), set(application.ask("checked")))
        expect_equal("the messages in each replica set", [1, 1], _queue_ends(site, topic))


def java_consumer_pops(site: Site) -> None:
    topic = site.create_topic("popped")
    with site.outside.open("remoting", topic) as java:
        java.mqadmin(f"updateSubGroup -c DefaultCluster -g {topic}")
        java.mqadmin(f"setConsumeMode -c DefaultCluster -t {topic} -g {topic} -m POP")
        sent = _send_to_every_broker(site, java, topic, "popped")
        java.ask("join", group=topic, asks_broker=True)
        java.await_exactly(sent)
        expect(all(_received(java, "popped")), "every message has a receipt")
        _await_no_lag(site, topic)


def messages_are_found_by_key_and_id(site: Site) -> None:
    topic = site.create_topic("lookups")
    with site.outside.open("remoting", topic) as java:
        receipts = {body: java.send(body) for body in ("first", "second")}
        expect_equal("the messages in each replica set", [1, 1], _queue_ends(site, topic))
        for body, receipt in receipts.items():
            becomes("by key", [body], partial(java.ask, "by-key", key=body))
            expect_equal("by id", body, java.ask("by-id", id=receipt["id"]))
            for words in (f"key {topic} {body}", f"id {receipt['id']}", f"id {receipt['offset_id']}"):
                expect(f'"body":"{body}"' in site.outside.sprocket(f"message {words} --json"), f"`{words}` finds it")


def offset_id_names_the_inside_address(site: Site) -> None:
    """A message has one id for everybody, and Java dials the address in it."""
    topic = site.create_topic("offset-ids")
    with site.inside.open("remoting", topic) as near, site.outside.open("remoting", topic) as far:
        for body in ("first", "second"):
            expect_equal("what is found inside", body, near.ask("by-offset-id", id=far.send(body)["offset_id"]))


def mqadmin_sees_the_cluster(site: Site) -> None:
    topic = site.create_topic("mqadmin")
    with site.outside.open("remoting", topic) as java:
        java.join(topic)
        java.await_exactly([_send_one(java, body) for body in ("first", "second")])
        _await_no_lag(site, topic)

        listed = [row[3] for row in _rows(java.mqadmin("clusterList"), "DefaultCluster")]
        expect_equal("the brokers' addresses", _advertised(site), sorted(listed))
        status = java.mqadmin(f"topicStatus -t {topic}")
        for name in REPLICA_SETS:
            expect_equal(f"the offsets of {name}", [["0", "0", "1"]], [row[1:4] for row in _rows(status, name)])
        progress = [row[1:5] for row in _rows(java.mqadmin(f"consumerProgress -g {topic}"), topic)]
        expect_equal("the group's progress", [[name, "0", "1", "1"] for name in REPLICA_SETS], progress)


def commands_send_and_consume(site: Site) -> None:
    topic, sprocket = "commands", site.outside.sprocket
    sprocket(f"topic create {topic} --queues-per-broker 1")
    sprocket(f"group create {topic}")
    sent: list[str] = []
    while not all(_queue_ends(site, topic)):
        expect(len(sent) < 40, "sends reach every replica set")
        sent.append(f"line-{len(sent)}")
        sprocket(f"send {topic} {sent[-1]}")
    queues = json.loads(sprocket(f"topic describe {topic} --json"))["queues"]
    expect_equal("the queues' ends", _queue_ends(site, topic), _column(queues, "end"))
    for options in (f"--group {topic}", f"--group {topic}-pop --pop"):
        printed = sprocket(f"consume {topic} {options} --from first --count {len(sent)}")
        expect_equal(f"`consume {options}`", sorted(sent), sorted(printed.split()))
    queues = [each for each in json.loads(sprocket(f"group lag {topic} --json"))["queues"] if each["topic"] == topic]
    expect_equal("the group's offsets", _queue_ends(site, topic), _column(queues, "committed"))


def cluster_command_shows_every_broker(site: Site) -> None:
    brokers = json.loads(site.outside.sprocket("cluster --json"))
    expect_equal("the brokers' addresses", _advertised(site), sorted(_column(brokers, "address")))
    expect_equal("their roles", ["master", "master", "slave"], sorted(_column(brokers, "role")))
    expect(not any(_column(brokers, "is_down")), "none is down")
    expect("in-sync" in site.outside.sprocket("cluster"), "the slave is shown in sync")


def doctor_finds_only_a_replica_set_that_is_down(site: Site) -> None:
    """Only the controller knows of one that has left the routes."""
    outside = site.outside

    def problems() -> list[str]:
        findings = json.loads(outside.clients.attempt(outside.entrance, _DOCTOR).stdout)
        return [finding["kind"] for finding in findings if finding["severity"] != "note"]

    expect_equal("the problems", [], problems())
    pair = site.deployment.replicas("broker-b")
    try:
        for replica in pair:
            replica.kill()
        becomes("the problems", ["broker-down"] * 2, problems)
        expect_equal("the status of `cluster`", 3, outside.clients.attempt(outside.entrance, "cluster").returncode)
    finally:
        for replica in pair:
            replica.launch()
        site.await_pair()


def master_is_transferred(site: Site) -> None:
    former = site.deployment.master("broker-b")
    site.outside.sprocket("cluster transfer broker-b")
    soon("the other replica is master", lambda: site.deployment.master("broker-b") is not former)
    site.await_pair()


def clients_follow_a_failover(site: Site) -> None:
    topic = site.create_topic("failover")
    with ExitStack() as stack:
        applications = _join_with_both(stack, site.outside, topic)
        sent: list[str] = []

        def send_to(master: Broker, producer: Application) -> None:
            before = master.queue_end(topic, 0)
            sent.append(_send_one(producer, f"message-{len(sent)}"))
            expect(master.queue_end(topic, 0) > before, f"a send reaches {master}")

        def exchange() -> Broker:
            master = eventually(lambda: site.deployment.master("broker-b"))
            for producer in applications.values():
                eventually(partial(send_to, master, producer))
            for consumer in applications.values():
                _await_all(sent, consumer)
            return master

        former = exchange()
        former.kill()
        exchange()
    former.start()
    site.await_pair()
    listed = site.outside.sprocket("cluster --json")
    expect_equal("the brokers' addresses", _advertised(site), sorted(_column(json.loads(listed), "address")))


SCENARIOS = (
    each_side_receives_what_the_other_sent,
    without_the_listener_remoting_fails,
    members_on_both_sides_share_a_group,
    failed_message_comes_again,
    brokers_check_back_on_a_transaction,
    java_consumer_pops,
    messages_are_found_by_key_and_id,
    offset_id_names_the_inside_address,
    mqadmin_sees_the_cluster,
    commands_send_and_consume,
    cluster_command_shows_every_broker,
    clients_follow_a_failover,
    master_is_transferred,
    doctor_finds_only_a_replica_set_that_is_down,
)


def _join_with_both(
    stack: ExitStack, side: Side, topic: str, *, fails_once: bool = False
) -> dict[Protocol, Application]:
    """A member for each protocol, in a group that is named after the topic and the protocol."""
    members = {protocol: stack.enter_context(side.open(protocol, topic)) for protocol in PROTOCOLS}
    for protocol, member in members.items():
        member.join(f"{topic}-{protocol}", fails_once=fails_once)
    return members


def _send_with_both(site: Site, side: Side, topic: str) -> list[str]:
    sent = []
    for protocol in PROTOCOLS:
        with side.open(protocol, topic) as producer:
            sent += _send_to_every_broker(site, producer, topic, f"{side.name}-{protocol}")
    return sent


def _send_to_every_broker(site: Site, producer: Application, topic: str, label: str) -> list[str]:
    """Both protocols take the queues in turn."""
    before = _queue_ends(site, topic)
    sent = [_send_one(producer, f"{label}-{number}") for number in range(len(REPLICA_SETS))]
    becomes(f"the queues' ends after {label}", [end + 1 for end in before], lambda: _queue_ends(site, topic))
    return sent


def _send_one(producer: Application, body: str) -> str:
    producer.send(body)
    return body


def _queue_ends(site: Site, topic: str) -> list[int]:
    return [master.queue_end(topic, 0) for master in site.masters()]


def _await_no_lag(site: Site, group: str) -> None:
    becomes(f"the lag of {group}", 0, lambda: json.loads(site.inside.sprocket(f"group lag {group} --json"))["messages"])


def _advertised(site: Site) -> list[str]:
    return sorted(site.advertised[broker] for broker in site.deployment.brokers)


def _await_all(sent: list[str], *members: Application) -> None:
    """A message may come twice when its queue moves."""
    becomes("the missing bodies", set[str](), lambda: set(sent).difference(*(each.bodies() for each in members)))


def _received(consumer: Application, field: str) -> list[Json]:
    return _column(consumer.ask("received"), field)


def _column(items: list[Json], field: str) -> list[Json]:
    return [item[field] for item in items]


def _rows(table: str, first_cell: str) -> list[list[str]]:
    return [row for row in map(str.split, table.splitlines()) if row[:1] == [first_cell]]
