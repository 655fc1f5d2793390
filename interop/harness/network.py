"""A network with nothing in it but loopback, free ports, and just enough of the protocol to see who is up."""

import ctypes
import fcntl
import json
import os
import random
import socket
import ssl
import struct
import sys
import threading
from pathlib import Path

from .process import HarnessError

LOOPBACK = "127.0.0.1"

_CLONE_NEWUSER = 0x1000_0000
_CLONE_NEWNET = 0x4000_0000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1

_reserved: set[int] = set()
_reserving = threading.Lock()


def isolate() -> bool:
    """Moves this process and its later children to a network namespace of their own, if the system allows it.

    Apache 4.9 has no `bindAddress`, and 5.x ignores it for replication, so settings alone cannot keep a peer on
    loopback. Call this before starting any thread.
    """
    if sys.platform != "linux":
        return False
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(_CLONE_NEWNET | (_CLONE_NEWUSER if user else 0)) != 0:
        return False
    try:
        if user:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError as error:
        raise HarnessError(f"cannot set up loopback in a new network namespace ({error}); run as root") from error
    return True


def has_ipv6() -> bool:
    return _can_bind("::1", 0)


def free_port(first: int = 20_002, end: int = 30_000) -> int:
    """A port with room for a broker's others, from two below to one above. It lies under the ephemeral range."""
    with _reserving:
        for port in random.sample(range(first, end, 4), 100):
            if port not in _reserved and all(_can_bind(LOOPBACK, near) for near in range(port - 2, port + 2)):
                _reserved.add(port)
                return port
    raise HarnessError(f"found no four free ports in a row between {first} and {end}")


def _can_bind(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def listens(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def ask(
    host: str, port: int, code: int, body: bytes = b"", tls: ssl.SSLContext | None = None, /, **fields: str
) -> bytes | None:
    """The body of a successful reply to one request, or None."""
    request = {"code": code, "extFields": fields, "flag": 0, "language": "JAVA", "opaque": 1, "version": 409}
    header = json.dumps(request).encode()
    try:
        with (
            socket.create_connection((host, port), timeout=30) as plain,
            tls.wrap_socket(plain, server_hostname=host) if tls else plain as peer,
            peer.makefile("rb") as reply,
        ):
            peer.sendall(struct.pack(">II", 4 + len(header) + len(body), len(header)) + header + body)
            frame_size, header_size = struct.unpack(">II", reply.read(8))
            succeeded = json.loads(reply.read(header_size))["code"] == 0
            return reply.read(frame_size - 4 - header_size) if succeeded else None
    except (OSError, struct.error):
        return None
