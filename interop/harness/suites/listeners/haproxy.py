"""Debian's HAProxy, as a gateway that forwards TCP ports."""

import csv
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ... import artifacts
from ...deployment import Host
from ...process import Command, Process, run_tool


def fetch() -> Command:
    """Unpacks the package and the libraries that this system lacks, because installing it would start a service."""
    home = artifacts.TARGET / "interop" / "haproxy"
    if not home.is_dir():
        print("fetching haproxy", file=sys.stderr)
        partial = home.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        run_tool(["apt-get", "update"])
        plan = run_tool(["apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends", "haproxy"])
        run_tool(["apt-get", "download", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)], cwd=partial)
        for package in list(partial.glob("*.deb")):
            run_tool(["dpkg-deb", "--extract", package, partial])
        partial.rename(home)
    libraries = os.pathsep.join(map(str, home.glob("usr/lib/*-linux-*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", home / "usr" / "sbin" / "haproxy"]


@dataclass(frozen=True)
class Forward:
    """A port of the gateway. `options` go on its `server` line, and `rules` are further lines of its section."""

    port: int
    target: str
    options: str = ""
    rules: Sequence[str] = ()

    def section(self) -> list[str]:
        return [f"listen {self.port}", f"bind :{self.port}", *self.rules, f"server node {self.target} {self.options}"]


class Gateway:
    def __init__(self, control: Path) -> None:
        self._control = control

    def servers(self) -> list[dict[str, str]]:
        """Each target's row of `show stat`, or none while HAProxy starts."""
        with suppress(FileNotFoundError, ConnectionRefusedError), socket.socket(socket.AF_UNIX) as control:
            control.connect(str(self._control))
            control.sendall(b"show stat\n")
            with control.makefile() as table:
                return [row for row in csv.DictReader(table) if row["svname"] == "node"]
        return []


@contextmanager
def run(haproxy: Command, host: Host, directory: Path, forwards: Sequence[Forward]) -> Iterator[Gateway]:
    control, file = directory / "stats", directory / "haproxy.cfg"
    lines = [
        *("global", "maxconn 1000", "nbthread 1", f"stats socket {control}"),
        *("defaults", "mode tcp", "retries 0", "timeout connect 20s", "timeout check 20s"),
        *("timeout client 5m", "timeout server 5m"),
        *(line for forward in forwards for line in forward.section()),
    ]
    file.write_text("".join(f"{line}\n" for line in lines))
    process = Process([*host.launcher, *haproxy, "-db", "-f", file], directory / "haproxy.log")
    try:
        gateway = Gateway(control)
        process.wait_until("its ports to open", lambda: bool(gateway.servers()))
        yield gateway
    finally:
        process.kill()
