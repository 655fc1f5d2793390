"""The command line of a JVM that keeps to itself."""

import socket
from collections.abc import Sequence
from pathlib import Path

# For short runs, where start-up matters more than peak speed.
QUICK = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m")


def java(home: Path, classpath: str, options: Sequence[str], *, asks_dns: bool = False) -> list[str]:
    """`java` up to the main class. Logs, local offsets and unpacked libraries go under `home`."""
    home.mkdir(parents=True, exist_ok=True)
    # With a hosts file the JVM never asks DNS, so Apache's default address server cannot be looked up.
    hosts = home / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    return [
        "java",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.nio", "sun.nio.ch", "jdk.internal.ref")),
        f"-Duser.home={home}",
        f"-Drocketmq.home.dir={home}",
        f"-Djava.io.tmpdir={home}",
        *([] if asks_dns else [f"-Djdk.net.hosts.file={hosts}"]),
        "-Dfile.encoding=UTF-8",
        # On a busy machine even a connection over loopback can take longer than the default 3 s.
        "-Dcom.rocketmq.remoting.client.connect.timeout=20000",
        "-XX:-UsePerfData",
        *options,
        "-cp",
        classpath,
    ]
