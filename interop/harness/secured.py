"""A cluster with access control and TLS, set up as Apache's documentation has it, whichever the server."""

import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from . import artifacts
from .cluster import Cluster
from .network import LOOPBACK, ask
from .process import run_tool
from .servers import Server
from .session import BROKER_SETTINGS

ACCOUNTS = artifacts.ROOT / "interop" / "security" / "plain_acl.yml"
_GET_ROUTE = 105

TlsMode = Literal["permissive", "enforcing"]


@dataclass(frozen=True)
class Certificates:
    """An authority, and one certificate of its signing for servers and clients alike."""

    authority: Path
    certificate: Path
    key: Path

    @staticmethod
    def make(directory: Path, address: str = LOOPBACK) -> "Certificates":
        directory.mkdir()
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2"]
        run_tool([*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem"], cwd=directory)
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key"]
        uses = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{address}"]
        run_tool([*new, *signed, *uses, "-subj", "/CN=node", "-keyout", "node.key", "-out", "node.pem"], cwd=directory)
        return Certificates(directory / "ca.pem", directory / "node.pem", directory / "node.key")

    def properties(self, side: Literal["client", "server"]) -> list[str]:
        """With these each side shows the certificate, and checks the other's."""
        checks = "tls.client.authServer" if side == "client" else "tls.server.authClient"
        files = {"certPath": self.certificate, "keyPath": self.key, "trustCertPath": self.authority}
        return ["tls.test.mode.enable=false", f"{checks}=true", *(f"tls.{side}.{k}={v}" for k, v in files.items())]


class SecuredCluster(Cluster):
    def __init__(
        self,
        server: Server,
        directory: Path,
        certificates: Certificates,
        mode: TlsMode,
        client_certificates: Literal["none", "require"],
    ) -> None:
        home = directory / server.name
        (home / "conf").mkdir(parents=True)
        shutil.copy(ACCOUNTS, home / "conf")
        properties = [*certificates.properties("server"), *certificates.properties("client")]
        file = home / "conf" / "tls.properties"
        file.write_text("\n".join([*properties, f"tls.server.need.client.auth={client_certificates}", ""]))
        options = f"-Dtls.server.mode={mode} -Dtls.config.file={file}"
        # Apache's scripts pass JAVA_OPT on to the JVM, which is started without them here.
        launcher = ["env", f"ROCKETMQ_HOME={home}", f"JAVA_OPT={options}", f"JDK_JAVA_OPTIONS={options}"]
        super().__init__(server, directory, {**BROKER_SETTINGS, "aclEnable": "true"}, launcher=launcher)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(certificates.authority)
        self._tls.load_cert_chain(certificates.certificate, certificates.key)

    def _is_ready(self) -> bool:
        return ask(LOOPBACK, self.namesrv_port, _GET_ROUTE, b"", self._tls, topic="TBW102") is not None
