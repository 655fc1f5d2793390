"""One cluster, a client beside it, and a client that reaches only a gateway's forwarded ports.

Every node has a host of its own, and the listener `outside` on the same port. broker-a has a fixed role, and advertises
the gateway's address. broker-b is a pair under the controller that advertises only ports, and the name servers add the
gateway's name.
"""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ... import namespaces
from ...deployment import Broker, Deployment, Host, Member
from ...session import BROKER_SETTINGS
from ..clusters.checks import becomes
from . import haproxy
from .clients import Application, Clients, Entrance, Programs, Protocol
from .haproxy import Forward

REPLICA_SETS = ("broker-a", "broker-b")

_PUBLIC_SUBNET = "203.0.113"
_GATEWAY_ADDRESS, _GATEWAY_NAME = f"{_PUBLIC_SUBNET}.1", "mq.example"
_LISTENER_PORT = 19_000
_FORWARDED_PORTS = range(31_000, 32_000, 10)


@dataclass(frozen=True)
class Side:
    """A client's host, and where its clients start from."""

    name: str
    clients: Clients
    entrance: Entrance

    def open(self, protocol: Protocol, topic: str) -> AbstractContextManager[Application]:
        return self.clients.open(protocol, self.entrance, topic)

    def sprocket(self, line: str) -> str:
        return self.clients.sprocket(self.entrance, line)


@dataclass(frozen=True)
class Site:
    """`advertised` is each node's address outside. `unnamed` leads from outside to the nodes' `listenPort`."""

    deployment: Deployment
    inside: Side
    outside: Side
    advertised: dict[Member, str]
    unnamed: Entrance

    def masters(self) -> list[Broker]:
        return [self.deployment.master(name) for name in REPLICA_SETS]

    def create_topic(self, topic: str) -> str:
        """With one queue in each replica set."""
        self.inside.sprocket(f"topic create {topic} --queues-per-broker 1")
        for name_server in self.deployment.name_servers:
            becomes(f"the route of {topic}", set(REPLICA_SETS), partial(name_server.routed_brokers, topic))
        return topic

    def await_pair(self) -> None:
        becomes("broker-b's slaves in sync", 1, lambda: self.deployment.master("broker-b").slaves_in_sync())


@contextmanager
def build(programs: Programs, directory: Path) -> Iterator[Site]:
    with namespaces.router() as router, Deployment(directory) as deployment, ExitStack() as cleanup:
        server = programs.sprocket
        controlled = deployment.add_controller(server, [router.add_host() for _ in range(3)])
        settings = {**BROKER_SETTINGS, "transactionTimeOut": 500, "transactionCheckInterval": 500}
        settings |= {"transactionCheckMax": 200, "messageDelayLevel": "1s 1s 1s"}
        lone = deployment.add_broker(server, {**settings, "brokerName": "broker-a"}, router.add_host())
        for _ in range(2):
            deployment.add_broker(server, {**settings, **controlled, "brokerName": "broker-b"}, router.add_host())

        ports = iter(_FORWARDED_PORTS)
        forwards, advertised = [], {}
        for member in deployment.members:
            listener, port = f"{member.host.address}:{_LISTENER_PORT}", next(ports)
            host = _GATEWAY_ADDRESS if member is lone else _GATEWAY_NAME
            written = "" if member in deployment.replicas("broker-b") else host
            member.settings |= {
                "listeners": f"outside://{listener}",
                "advertisedListeners": f"outside://{written}:{port}",
            }
            advertised[member] = f"{host}:{port}"
            forwards.append(Forward(port, listener))
        unnamed = [Forward(next(ports), member.address) for member in (deployment.name_servers[0], lone)]
        deployment.start()

        gateway = router.add_host()
        cleanup.enter_context(haproxy.run(programs.haproxy, gateway, directory, [*forwards, *unnamed]))
        hosts = directory / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n{_GATEWAY_ADDRESS} {_GATEWAY_NAME}\n")
        far = namespaces.with_hosts_file(router.add_host_behind(gateway, _PUBLIC_SUBNET), hosts)

        def side(name: str, host: Host, entrance: Entrance) -> Side:
            return Side(name, Clients(programs, host, directory / name, cleanup), entrance)

        name_servers = ";".join(advertised[name_server] for name_server in deployment.name_servers)
        site = Site(
            deployment,
            side("inside", router.add_host(), Entrance(deployment.namesrv_address, lone.address)),
            side("outside", far, Entrance(name_servers, advertised[lone].replace(_GATEWAY_ADDRESS, _GATEWAY_NAME))),
            advertised,
            Entrance(f"{_GATEWAY_NAME}:{unnamed[0].port}", f"{_GATEWAY_NAME}:{unnamed[1].port}"),
        )
        site.await_pair()
        yield site
