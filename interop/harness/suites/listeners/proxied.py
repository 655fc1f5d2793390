"""Whose address the servers go by, behind HAProxy. Each scenario has a cluster of its own."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from ...deployment import Broker, Member
from ...wire import split_records
from ..clusters.checks import becomes, expect, expect_equal, soon
from .clients import PROTOCOLS, Entrance, Protocol, refusal
from .proxied_site import Proxied, Site

_QUERY_MESSAGE = 12
_GET_CONSUMER_CONNECTIONS = 203
_EVERYBODY = {"allowedAddresses": "*"}

_ACCOUNTS = """
globalWhiteRemoteAddresses:
  - {harness}
accounts:
  - accessKey: of-the-client
    secretKey: the-right-key
    whiteRemoteAddress: {client}
    defaultTopicPerm: PUB
  - accessKey: of-the-proxy
    secretKey: the-right-key
    whiteRemoteAddress: {proxy}
    defaultTopicPerm: PUB
"""


def broker_sees_the_clients_address(site: Site) -> None:
    client = site.known.host.address
    allowed = {"allowedAddresses": client}
    with site.cluster("address", allowed, allowed) as cluster, ExitStack() as stack:
        applications = {}
        for topic, protocol, entrance in _every_way(cluster):
            application = applications[topic, protocol] = stack.enter_context(
                site.known.open(protocol, entrance, topic)
            )
            application.join(f"{topic}-{protocol}")
            application.send(protocol)
        for (topic, protocol), application in applications.items():
            application.await_exactly(PROTOCOLS)
            way = f"{protocol} by {topic}"
            becomes(f"the born host of {way}", [client], partial(_born_hosts, cluster.broker, topic, protocol))
            becomes(f"the consumers of {way}", {client}, partial(_consumers, cluster.broker, f"{topic}-{protocol}"))


def health_checks_pass_and_log_nothing(site: Site) -> None:
    with site.cluster("checks", {}, {}) as cluster:
        nodes = (cluster.name_server, cluster.broker)
        before = [len(_log(node)) for node in nodes]

        def results() -> set[str]:
            return {server["check_status"].removeprefix("* ") for server in cluster.gateway.servers()}

        becomes("the checks' results", {"L4OK", "L7OK"}, results)
        # By then the servers have dealt with the checks' connections.
        with site.known.open("remoting", cluster.entrances["v1"], "v1") as java:
            refusal(java)
        for node, start in zip(nodes, before, strict=True):
            expect_equal(
                f"{node}'s lines on the proxy", [], [line for line in _log(node)[start:] if site.proxy.address in line]
            )


def broker_refuses_a_public_client_without_accounts(site: Site) -> None:
    stranger = site.stranger.host.address
    with site.cluster("public", _EVERYBODY, {"allowedAddresses": site.known.host.address}) as cluster:
        for topic, protocol, entrance in _every_way(cluster):
            with site.stranger.open(protocol, entrance, topic) as application:
                why = refusal(application)
            # The gRPC client tells only its log.
            expect(protocol == "grpc" or (stranger in why and "allowedAddresses" in why), f"it is told why: {why}")
            expect_equal(f"the messages in {topic}", 0, cluster.broker.queue_end(topic, 0))
        _await_line(cluster.broker, stranger, "allowedAddresses")


def name_server_refuses_a_public_client(site: Site) -> None:
    stranger = site.stranger.host.address
    with site.cluster("public-routes", {"allowedAddresses": site.known.host.address}, _EVERYBODY) as cluster:
        for topic, entrance in cluster.entrances.items():
            line = f"send {topic} hello" + (f" --tls-trust {site.certificates.authority}" if entrance.tls else "")
            why = site.stranger.attempt(entrance, line).stderr
            expect(stranger in why and "allowedAddresses" in why, f"it is told why: {why}")
            site.known.sprocket(entrance, line)
            expect_equal(f"the messages in {topic}", 1, cluster.broker.queue_end(topic, 0))


def accounts_address_list_goes_by_the_client(site: Site) -> None:
    """From an address on its list, an account needs no key."""
    file = site.directory / "plain_acl.yml"
    harness = site.server.address.removesuffix(".2") + ".1"
    file.write_text(_ACCOUNTS.format(harness=harness, client=site.known.host.address, proxy=site.proxy.address))
    with site.cluster("accounts", _EVERYBODY, {"aclEnable": "true", "aclFile": file}) as cluster:
        for topic, protocol, entrance in _every_way(cluster):
            for clients, account, key, is_served in (
                (site.known, "of-the-client", "a-wrong-key", True),
                (site.known, "of-the-proxy", "a-wrong-key", False),
                (site.stranger, "of-the-client", "a-wrong-key", False),
                (site.stranger, "of-the-client", "the-right-key", True),
            ):
                with clients.open(protocol, entrance, topic, account, key) as application:
                    application.send("served") if is_served else refusal(application)


def header_from_an_unlisted_address_is_refused(site: Site) -> None:
    settings = {**_EVERYBODY, "proxyProtocolAddresses": "192.0.2.1"}
    with site.cluster("unlisted", settings, settings) as cluster:
        for topic, protocol, entrance in _every_way(cluster):
            with site.known.open(protocol, entrance, topic) as application:
                refusal(application)
        for node in (cluster.name_server, cluster.broker):
            _await_line(node, site.proxy.address, "proxyProtocolAddresses")


SCENARIOS = (
    broker_sees_the_clients_address,
    health_checks_pass_and_log_nothing,
    broker_refuses_a_public_client_without_accounts,
    name_server_refuses_a_public_client,
    accounts_address_list_goes_by_the_client,
    header_from_an_unlisted_address_is_refused,
)


def _every_way(cluster: Proxied) -> Iterator[tuple[str, Protocol, Entrance]]:
    return ((topic, protocol, entrance) for topic, entrance in cluster.entrances.items() for protocol in PROTOCOLS)


def _born_hosts(broker: Broker, topic: str, key: str) -> list[str]:
    found = broker.ask(_QUERY_MESSAGE, topic=topic, key=key, maxNum=32, beginTimestamp=0, endTimestamp=1 << 62)
    return [_host(record["bornHost"]) for record in split_records(found.body)]


def _consumers(broker: Broker, group: str) -> set[str]:
    listed = broker.read(_GET_CONSUMER_CONNECTIONS, consumerGroup=group)["connectionSet"]
    return {_host(connection["clientAddr"]) for connection in listed}


def _host(address: str) -> str:
    return address.rpartition(":")[0]


def _log(node: Member) -> list[str]:
    return node.process.log.read_text().splitlines()


def _await_line(node: Member, *parts: str) -> None:
    soon(f"{node} logs a line with {parts}", lambda: any(all(part in line for part in parts) for line in _log(node)))
