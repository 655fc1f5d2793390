"""A name server's HTTP port: its probes, its metrics and the alerts on them."""

import base64
import ssl
from collections.abc import Mapping
from pathlib import Path

from harness.network import free_port

from .dashboard import History
from .fixture import Fixture, Server, equal, eventually, scenario
from .scrape import Scrape

_OK = (200, "ok\n")


def _expect_alerts(servers: Mapping[str, Server], *alerts: str) -> None:
    """These alone would fire, if the servers stayed as they are for a quarter of an hour."""
    history = History([{name: Scrape(server) for name, server in servers.items()}] * 15)
    firing = 'count(count by (alertname) (ALERTS{{alertstate="firing",alertname=~"{}"}})) or vector(0)'
    # Whether this one fires depends on the machine.
    expected = {firing.format(name): 1 for name in alerts} | {
        f"({firing.format('.+')}) - ({firing.format('DiskFilling')})": len(alerts)
    }
    equal(history.evaluate(expected), "")


@scenario
def probes_metrics_and_alerts_follow_the_controller_and_the_brokers(f: Fixture) -> None:
    ports = {f"n{number}": free_port() for number in range(3)}
    peers = ";".join(f"{name}-127.0.0.1:{port + 1}" for name, port in ports.items())

    def start(name: str) -> Server:
        member = {"enableControllerInNamesrv": "true", "controllerDLegerPeers": peers, "controllerDLegerSelfId": name}
        return f.name_server(ports[name], httpPort=0, **member)

    def leaders() -> list[str]:
        return [name for name, server in members.items() if Scrape(server).value("sprocket_controller_is_leader")]

    def from_leader(metric: str, **labels: str) -> list[float]:
        return [value for server in members.values() for value in Scrape(server).values(metric, **labels)]

    # A first start needs no broker.
    members = {name: start(name) for name in ports}
    eventually(lambda: {server.request("/readyz") for server in members.values()}, {_OK})
    common = {
        "namesrvAddr": ";".join(f"127.0.0.1:{port}" for port in ports.values()),
        "controllerAddr": ";".join(f"127.0.0.1:{port + 1}" for port in ports.values()),
    }
    brokers = [f.broker(enableControllerMode="true", listenPort=free_port(), **common) for _ in range(2)]
    eventually(lambda: from_leader("sprocket_controller_replicas_in_sync", replica_set="b"), [2.0])
    eventually(lambda: from_leader("sprocket_namesrv_brokers", cluster="DefaultCluster", replica_set="b"), [2.0] * 3)
    equal(from_leader("sprocket_controller_member_up"), [1] * 3)
    equal(from_leader("sprocket_controller_master_epoch"), [1])
    for server in members.values():
        scrape = Scrape(server)
        scrape.check()
        equal(scrape.value("sprocket_namesrv_connections"), 2)
        equal(scrape.value("sprocket_namesrv_topics"), Scrape(brokers[0]).value("rocketmq_topic_number"))
    _expect_alerts(members | {"b0": brokers[0]})

    # A member that returns is ready only with the routes and the log.
    [leader] = leaders()
    members.pop(leader).stop()
    eventually(lambda: from_leader("sprocket_controller_member_up", member=leader), [0.0])
    eventually(lambda: from_leader("sprocket_controller_replicas_in_sync"), [2.0])
    _expect_alerts(members | {"b0": brokers[0]}, "ControllerMemberDown", "BrokerUnregistered")
    for broker in brokers:
        broker.freeze()
    back = members[leader] = start(leader)
    eventually(lambda: "the master of b" in back.request("/readyz")[1], True)
    equal([back.request(path)[0] for path in ["/readyz", "/readyz?exclude=routes", "/healthz"]], [503, 200, 200])
    eventually(lambda: from_leader("sprocket_controller_replicas_up"), [0.0])
    _expect_alerts(members, "NameServerNotServing", "NoMaster", "ReplicaOutOfSync")
    for broker in brokers:
        broker.thaw()
    eventually(lambda: back.request("/readyz"), _OK)
    equal([Scrape(back).value(it) for it in ["sprocket_namesrv_has_master", "sprocket_controller_caught_up"]], [1, 1])

    # Without a quorum it stays in service.
    for name in set(members) - {leader}:
        members.pop(name).stop()
    eventually(lambda: from_leader("sprocket_controller_has_leader"), [0.0])
    equal((back.request("/readyz"), from_leader("sprocket_controller_member_up")), (_OK, []))
    eventually(lambda: from_leader("sprocket_namesrv_has_master"), [1.0])
    _expect_alerts(members, "ControllerWithoutLeader")

    # And the brokers are ready without any name server, for a probe that says so.
    back.stop()
    eventually(lambda: ["name server" in broker.request("/readyz")[1] for broker in brokers], [True] * 2)
    equal([broker.request("/readyz?exclude=namesrv") for broker in brokers], [_OK] * 2)
    equal(brokers[0].request("/readyz?exclude=routes")[0], 400)


@scenario
def scrapers_are_admitted_as_on_a_broker_and_probes_need_neither_login_nor_tls(f: Fixture) -> None:
    accounts = Path.home() / "accounts.yml"
    accounts.write_text("accounts:\n  - {accessKey: operator, secretKey: a-long-secret, admin: true}\n")
    login = f"Basic {base64.b64encode(b'operator:a-long-secret').decode()}"
    closed = {"httpPort": 0, "aclEnable": "true", "aclFile": accounts}
    server = f.name_server(0, **closed)
    equal([server.request(path)[0] for path in ["/healthz", "/readyz", "/metrics", "/"]], [200, 503, 401, 404])
    status, text = server.request("/metrics", Authorization=login)
    equal((status, "sprocket_namesrv_connections{" in text, "sprocket_controller" in text), (200, True, False))

    listed = f.name_server(0, **closed, metricsAllowedAddresses="127.0.0.1", tls_server_mode="enforcing")
    equal([listed.request(path)[0] for path in ["/healthz", "/readyz?exclude=routes", "/metrics"]], [200, 200, 403])
    listed.tls = ssl.create_default_context()
    listed.tls.check_hostname, listed.tls.verify_mode = False, ssl.CERT_NONE
    equal([listed.request("/metrics")[0], listed.request("/metrics", X_Forwarded_For="192.0.2.7")[0]], [200, 401])
    equal("monitoring" in f.name_server(0).addresses, False)
