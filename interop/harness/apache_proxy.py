"""Apache's proxy in cluster mode, which turns gRPC into remoting."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from . import jvm
from .network import LOOPBACK, free_port, listens
from .process import Process


@contextmanager
def apache_proxy(classpath: str, namesrv: str, directory: Path, settings: Mapping[str, object] = {}) -> Iterator[str]:
    """Yields its gRPC address. `settings` are added to its JSON file."""
    port, home, file = free_port(), directory / "proxy", directory / "proxy.json"
    values = {
        "rocketMQClusterName": "DefaultCluster",
        "proxyMode": "CLUSTER",
        "namesrvAddr": namesrv,
        "grpcServerPort": port,
        "remotingListenPort": port + 1,
        "localServeAddr": LOOPBACK,
        "remotingAccessAddr": LOOPBACK,
        "enablePrintJstack": False,
        **settings,
    }
    file.write_text(json.dumps(values))
    command = [*jvm.java(home, classpath, jvm.QUICK), "org.apache.rocketmq.proxy.ProxyStartup", "-pc", str(file)]
    process = Process(command, directory / "proxy.log", env={"RMQ_PROXY_HOME": str(home)})
    try:
        process.wait_until("its port to open", lambda: listens(LOOPBACK, port))
        yield f"{LOOPBACK}:{port}"
    finally:
        process.kill()
