"""Where the session's server takes gRPC: Sprocket's broker itself, or Apache's proxy in front of Apache's broker."""

import base64
import hmac
import shutil
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from . import artifacts
from .apache_proxy import apache_proxy
from .cluster import Cluster
from .network import LOOPBACK, ask, free_port
from .process import HarnessError
from .secured import ACCOUNTS
from .servers import Server, Sprocket
from .session import BROKER_SETTINGS, Session
from .wire import Connection, Frame, to_json

Access = Literal["open", "signed"]
ACCESSES: tuple[Access, ...] = ("open", "signed")

MessageType = Literal["NORMAL", "FIFO", "DELAY", "TRANSACTION", "PRIORITY", "LITE"]

_CREATE_TOPIC, _GET_ROUTE, _CREATE_GROUP, _CREATE_USER, _CREATE_ACL = 17, 105, 200, 3001, 3006

# A transaction stays open for two minutes, so that a client which is slow to start is still asked about it.
_BROKER_SETTINGS = {**BROKER_SETTINGS, "transactionCheckMax": 60}

# Apache's name server can miss a topic that is created at the same moment as another.
_creating_topic = threading.Lock()


@dataclass(frozen=True)
class Account:
    """One of interop/security/plain_acl.yml."""

    access_key: str

    @property
    def secret_key(self) -> str:
        return f"{self.access_key}-secret"


# An admin.
OPERATOR = Account("operator")
# May publish and subscribe to everything.
APPLICATION = Account("application")
# May publish to outbound-5, subscribe to inbound-5 as limited-group, and is denied every topic of a scenario's own.
LIMITED = Account("limited")

# The same rights, in the terms of Apache's ACL 2.0.
_APACHE_RIGHTS = {
    OPERATOR: {"*": ["All"]},
    APPLICATION: {"Topic:*": ["Pub", "Sub"], "Group:*": ["Sub"]},
    LIMITED: {"Topic:outbound-5": ["Pub"], "Topic:inbound-5": ["Sub"], "Group:limited-group": ["Sub"]},
}


@dataclass(frozen=True)
class Endpoint:
    """`address` takes gRPC in plain text and over TLS. gRPC has no administration, so that goes over remoting."""

    address: str
    cluster: Cluster

    def create_topic(self, name: str, message_type: MessageType | None, queues: int = 1) -> None:
        """Returns once it has a route. Apache's proxy remembers for 20 s that a topic had none."""
        fields = {
            "topic": name,
            "defaultTopic": "TBW102",
            "readQueueNums": str(queues),
            "writeQueueNums": str(queues),
            "perm": "6",
            "topicFilterType": "SINGLE_TAG",
            "order": "false",
            "attributes": f"+message.type={message_type}" if message_type else "",
        }
        with _creating_topic:
            _administer(self.cluster, Frame(_CREATE_TOPIC, fields))
            route = partial(ask, LOOPBACK, self.cluster.namesrv_port, _GET_ROUTE, topic=name)
            self.cluster.broker.process.wait_until(f"a route to {name}", lambda: route() is not None)

    def create_group(self, name: str, *, ordered: bool = False, retries: int = 2, backoff_millis: int = 1000) -> None:
        """A message is delivered `retries` + 1 times before it becomes a dead letter."""
        group = {
            "groupName": name,
            "consumeMessageOrderly": ordered,
            "retryMaxTimes": retries,
            "groupRetryPolicy": {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [backoff_millis]}},
        }
        _administer(self.cluster, Frame(_CREATE_GROUP, {}, to_json(group)))


def fetch(session: Session) -> None:
    """Downloads what `shared` will need when the network is cut off."""
    if not isinstance(session.server, Sprocket):
        artifacts.proxy_classpath()


def shared(session: Session, access: Access) -> Endpoint:
    """The endpoint for scenarios that keep to their own topics and groups. It starts on first use."""
    start = _sprocket if isinstance(session.server, Sprocket) else _apache
    return session.shared(f"grpc-{access}", partial(start, session.server, access))


class _ClusterWithAccounts(Cluster):
    def _is_ready(self) -> bool:
        # The broker refuses an unsigned probe.
        return ask(LOOPBACK, self.namesrv_port, _GET_ROUTE, topic="TBW102") is not None


@contextmanager
def _sprocket(server: Server, access: Access, directory: Path) -> Iterator[Endpoint]:
    port = free_port()
    settings = {**_BROKER_SETTINGS, "grpcServerPort": port}
    if access == "open":
        cluster = Cluster(server, directory, settings)
    else:
        (directory / "conf").mkdir(parents=True)
        shutil.copy(ACCOUNTS, directory / "conf")
        cluster = _ClusterWithAccounts(server, directory, {**settings, "aclEnable": "true"})
        cluster.broker.environment = {"ROCKETMQ_HOME": str(directory)}
    with cluster:
        yield Endpoint(f"{LOOPBACK}:{port}", cluster)


@contextmanager
def _apache(server: Server, access: Access, directory: Path) -> Iterator[Endpoint]:
    """The broker only keeps the accounts. It is the proxy that checks a gRPC client against them."""
    broker: dict[str, object] = dict(_BROKER_SETTINGS)
    proxy: dict[str, object] = {}
    for check in ("authentication", "authorization") if access == "signed" else ():
        provider = f"{check.title()}MetadataProvider"
        broker[f"{check}MetadataProvider"] = f"org.apache.rocketmq.auth.{check}.provider.Local{provider}"
        proxy[f"{check}MetadataProvider"] = f"org.apache.rocketmq.proxy.auth.Proxy{provider}"
        proxy[f"{check}Enabled"] = True
    with Cluster(server, directory, broker) as cluster:
        if access == "signed":
            _create_apache_accounts(cluster)
        with apache_proxy(artifacts.proxy_classpath(), cluster.namesrv_address, directory, proxy) as address:
            yield Endpoint(address, cluster)


def _create_apache_accounts(cluster: Cluster) -> None:
    for account, rights in _APACHE_RIGHTS.items():
        name, subject = account.access_key, f"User:{account.access_key}"
        user = {"username": name, "password": account.secret_key, "userType": "Normal"}
        _administer(cluster, Frame(_CREATE_USER, {"username": name}, to_json(user)))
        entries = [{"resource": what, "actions": actions, "decision": "Allow"} for what, actions in rights.items()]
        acl = {"subject": subject, "policies": [{"policyType": "Custom", "entries": entries}]}
        _administer(cluster, Frame(_CREATE_ACL, {"subject": subject}, to_json(acl)))


def _administer(cluster: Cluster, request: Frame) -> None:
    with closing(Connection(cluster.broker_port)) as connection:
        reply = connection.call(_signed(request) if isinstance(cluster, _ClusterWithAccounts) else request)
    if reply.code != 0:
        raise HarnessError(f"request {request.code} with {request.fields} got {reply.code}: {reply.remark}")


def _signed(request: Frame) -> Frame:
    fields = {**request.fields, "AccessKey": OPERATOR.access_key}
    content = "".join(value for _, value in sorted(fields.items())).encode() + request.body
    signature = base64.b64encode(hmac.digest(OPERATOR.secret_key.encode(), content, "sha1")).decode()
    return Frame(request.code, {**fields, "Signature": signature}, request.body)
