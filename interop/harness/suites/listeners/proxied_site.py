"""Two clients at public addresses, and HAProxy, which has a private one and names them by the PROXY protocol."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ... import namespaces
from ...deployment import Broker, Deployment, Host, NameServer, Settings
from ...process import run_tool
from ...secured import Certificates
from . import haproxy
from .clients import Clients, Entrance, Programs
from .haproxy import Forward, Gateway

_KNOWN_SUBNET, _STRANGE_SUBNET = "203.0.113", "198.51.100"
_GATEWAY_ADDRESS = f"{_KNOWN_SUBNET}.1"
# So that a client which works has really used TLS.
_ONLY_TLS = (
    "tcp-request inspect-delay 20s",
    "tcp-request content accept if { req.ssl_hello_type 1 }",
    "tcp-request content reject",
)


@dataclass(frozen=True)
class Way:
    """A listener, and how HAProxy forwards to it."""

    name: str
    header: str
    tls: bool


WAYS = (
    Way("v1", "send-proxy", tls=False),
    Way("v2", "send-proxy-v2", tls=False),
    Way("v1-tls", "send-proxy", tls=True),
    Way("v2-tls", "send-proxy-v2", tls=True),
)


@dataclass(frozen=True)
class Proxied:
    """A name server and a broker behind HAProxy. Each way has a topic of its name, with one queue."""

    name_server: NameServer
    broker: Broker
    gateway: Gateway
    entrances: dict[str, Entrance]


@dataclass(frozen=True)
class Site:
    programs: Programs
    directory: Path
    certificates: Certificates
    server: Host
    proxy: Host
    known: Clients
    stranger: Clients

    @contextmanager
    def cluster(self, name: str, name_server_settings: Settings, broker_settings: Settings) -> Iterator[Proxied]:
        sprocket = self.programs.sprocket
        common = {
            "proxyProtocolAddresses": self.proxy.address,
            "tls.server.certPath": self.certificates.certificate,
            "tls.server.keyPath": self.certificates.key,
        }
        with Deployment(self.directory / name) as deployment:
            name_server = deployment.add_name_server(sprocket, self.server)
            name_server.settings |= {**common, **name_server_settings}
            broker = deployment.add_broker(
                sprocket, {"brokerName": "broker-a", **common, **broker_settings}, self.server
            )
            forwards = [*_listen(name_server, 18_000, 31_000), *_listen(broker, 19_000, 32_000)]
            deployment.start()
            for way in WAYS:
                run_tool([sprocket.binary, "topic", "create", way.name, "--queues", "1", "-n", name_server.address])
            entrances = {
                way.name: Entrance(f"{_GATEWAY_ADDRESS}:{31_000 + n}", f"{_GATEWAY_ADDRESS}:{32_000 + n}", way.tls)
                for n, way in enumerate(WAYS)
            }
            with haproxy.run(self.programs.haproxy, self.proxy, deployment.directory, forwards) as gateway:
                yield Proxied(name_server, broker, gateway, entrances)


def _listen(node: NameServer | Broker, first_port: int, first_forwarded: int) -> list[Forward]:
    """Gives the node a listener for each way. HAProxy checks it by connecting, or asks the broker's HTTP port."""
    forwards, listeners, advertised = [], [], []
    for n, way in enumerate(WAYS):
        target, port = f"{node.host.address}:{first_port + n}", first_forwarded + n
        listeners.append(f"{way.name}://{target}")
        advertised.append(f"{way.name}://{_GATEWAY_ADDRESS}:{port}")
        options, rules = f"{way.header} check check-send-proxy inter 200ms fall 100", [*_ONLY_TLS] if way.tls else []
        if way.tls and isinstance(node, Broker):
            options += f" port {node.port - 1}"
            rules.append("option httpchk GET /readyz")
        forwards.append(Forward(port, target, options, rules))
    node.settings |= {"listeners": ",".join(listeners), "advertisedListeners": ",".join(advertised)}
    return forwards


@contextmanager
def build(programs: Programs, directory: Path) -> Iterator[Site]:
    with namespaces.router() as router, ExitStack() as cleanup:
        certificates = Certificates.make(directory / "certificates", _GATEWAY_ADDRESS)
        server, proxy = router.add_host(), router.add_host()
        known, stranger = (router.add_host_behind(proxy, subnet) for subnet in (_KNOWN_SUBNET, _STRANGE_SUBNET))
        run_tool([*stranger.launcher, "ip", "route", "add", _GATEWAY_ADDRESS, "via", f"{_STRANGE_SUBNET}.1"])

        def clients(name: str, host: Host) -> Clients:
            return Clients(programs, host, directory / name, cleanup, certificates.authority)

        yield Site(
            programs, directory, certificates, server, proxy, clients("known", known), clients("stranger", stranger)
        )
