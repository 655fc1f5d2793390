"""Hosts in network namespaces of their own, joined by a router that can drop what one sends to another."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .deployment import THIS_HOST, Host
from .process import HarnessError, run_tool

_CLONE_NEWNET = 0x4000_0000


def obstacle() -> str | None:
    """Why there can be no such hosts here."""
    if sys.platform != "linux" or os.getuid() != 0:
        return "network namespaces need root on Linux"
    if not (shutil.which("ip") and shutil.which("nsenter")):
        return "it needs ip and nsenter"
    return None


class Router:
    """The calling thread and its children live on the router, and so reach every host whatever is cut."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._hosts = 0
        self._rules: list[str] = []

    def add_host(self) -> Host:
        subnet = f"10.77.{self._hosts + 1}"
        host = self.add_host_behind(THIS_HOST, subnet)
        _ip(f"route add default via {subnet}.1", host)
        return host

    def add_host_behind(self, gateway: Host, subnet: str) -> Host:
        """One at `subnet`.2, whose only route is to `gateway`, at `subnet`.1."""
        self._hosts += 1
        link = f"host{self._hosts}"
        with _new_namespace():
            namespace = f"/proc/{os.getpid()}/fd/{self._cleanup.enter_context(_this_namespace())}"
        host = Host(f"{subnet}.2", ["nsenter", f"--net={namespace}"])
        _ip(f"link add name {link} type veth peer name eth0 netns {namespace}", gateway)
        _ip(f"address add {subnet}.1/24 dev {link}", gateway)
        _ip(f"link set dev {link} up", gateway)
        for command in ("link set dev lo up", f"address add {host.address}/24 dev eth0", "link set dev eth0 up"):
            _ip(command, host)
        return host

    def drop(self, sender: Host, receiver: Host) -> None:
        """Packets vanish, in this direction only. Neither end is told."""
        self._rules.append(f"from {sender.address} to {receiver.address} blackhole")
        _ip(f"rule add {self._rules[-1]}")

    def cut(self, host: Host, others: Iterable[Host]) -> None:
        for other in others:
            self.drop(host, other)
            self.drop(other, host)

    def heal(self) -> None:
        while self._rules:
            _ip(f"rule delete {self._rules.pop()}")


@contextmanager
def router() -> Iterator[Router]:
    """Moves this thread alone to a new namespace, so that other jobs see none of its interfaces."""
    with _new_namespace(), ExitStack() as cleanup:
        _ip("link set dev lo up")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        yield Router(cleanup)


def with_hosts_file(host: Host, file: Path) -> Host:
    """The same host, whose programs see `file` as /etc/hosts."""
    mounting = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
    return Host(host.address, [*host.launcher, *mounting, file])


@contextmanager
def _new_namespace() -> Iterator[None]:
    libc = ctypes.CDLL(None, use_errno=True)
    with _this_namespace() as former:
        if libc.unshare(_CLONE_NEWNET) != 0:
            raise HarnessError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            yield
        finally:
            if libc.setns(former, _CLONE_NEWNET) != 0:
                raise HarnessError(f"cannot leave a network namespace: {os.strerror(ctypes.get_errno())}")


@contextmanager
def _this_namespace() -> Iterator[int]:
    """A descriptor, which also keeps the namespace alive."""
    with Path("/proc/thread-self/ns/net").open("rb") as namespace:
        yield namespace.fileno()


def _ip(command: str, host: Host = THIS_HOST) -> None:
    run_tool([*host.launcher, "ip", *command.split()])
