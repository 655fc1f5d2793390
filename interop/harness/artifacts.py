"""What has to be downloaded or built before the network is cut off."""

import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from .process import HarnessError, run_tool

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")

CLIENT_VERSIONS = {4: "4.9.8", 5: "5.5.1"}
# Maven has no broker or name server for 4.9.8.
SERVER_VERSIONS = {4: "4.9.7", 5: "5.5.1"}
GRPC_CLIENT, GRPC_CLIENT_VERSION = "rocketmq-client-java", "5.2.2"
# Its stores must still be taken over.
EARLIER_FIVE = "5.3.3"
# The commit of Sprocket's last release, from which deployments must upgrade without a stop.
RELEASE = "cc6aff5"

_POM = ROOT / "interop" / "maven" / "pom.xml"


def client_classpath(generation: int) -> str:
    """Apache's Java client and admin tools."""
    return _classpath("client", CLIENT_VERSIONS[generation])


def server_classpath(generation: int) -> str:
    """Apache's name server and broker."""
    return _classpath("server", SERVER_VERSIONS[generation])


def earlier_five_classpath() -> str:
    return _classpath("server", EARLIER_FIVE)


def proxy_classpath() -> str:
    return maven_classpath("proxy", _POM.with_name("proxy.xml"))


def grpc_client_classpath(artifact: str = GRPC_CLIENT, version: str = GRPC_CLIENT_VERSION) -> str:
    options = f"-Dclient.artifact={artifact}", f"-Dclient.version={version}"
    return maven_classpath(f"{artifact}-{version}", _POM.with_name("grpc.xml"), *options)


def _classpath(profile: str, version: str) -> str:
    return maven_classpath(f"{profile}-{version}", _POM, f"-P{profile}", f"-Drocketmq.version={version}")


def download_directory(name: str, manifest: Path) -> Path:
    """Where to keep what `manifest` names. A change to the manifest gives a new place."""
    return TARGET / "interop" / f"{name}-{hashlib.sha256(manifest.read_bytes()).hexdigest()[:8]}"


def maven_classpath(name: str, pom: Path, *options: str) -> str:
    """The dependencies of `pom`, fetched on first use."""
    jars = download_directory(name, pom)
    if not jars.is_dir():
        print(f"fetching {name}", file=sys.stderr)
        partial = jars.with_name(f"{jars.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        copy = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
        run_tool(["mvn", "-B", "-q", "-f", pom, *copy, *options])
        partial.rename(jars)
    return os.pathsep.join(str(jar) for jar in sorted(jars.glob("*.jar")))


def python_with(name: str, requirements: Path) -> Path:
    """The interpreter of a virtual environment that has these packages, fetched on first use."""
    venv = download_directory(name, requirements)
    python, complete = venv / "bin" / "python", venv / "complete"
    if not (complete.exists() and python.exists()):
        print(f"fetching {name}", file=sys.stderr)
        run_tool([sys.executable, "-m", "venv", "--clear", venv])
        run_tool([python, "-m", "pip", "install", "--requirement", requirements])
        complete.touch()
    return python


def sprocket_binary() -> Path:
    """The binary that SPROCKET names, or else a fresh release build."""
    if named := named_binary("SPROCKET"):
        return named
    print("building Sprocket", file=sys.stderr)
    run_tool(["cargo", "build", "--release"], cwd=ROOT)
    return TARGET / "release" / "sprocket"


def released_binary() -> Path:
    """The binary that SPROCKET_RELEASE names, or else the last release, built from the repository on first use."""
    if named := named_binary("SPROCKET_RELEASE"):
        return named
    binary = TARGET / "interop" / f"sprocket-{RELEASE}"
    if not binary.exists():
        print(f"building Sprocket at {RELEASE}", file=sys.stderr)
        binary.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=binary.parent) as directory:
            source = Path(directory)
            run_tool(["git", "archive", "--output", source / "source.tar", RELEASE], cwd=ROOT)
            run_tool(["tar", "-xf", "source.tar"], cwd=source)
            # Unoptimised, it is built in a fraction of the time.
            run_tool(["cargo", "build", "--locked", "--bin", "sprocket", "--target-dir", "target"], cwd=source)
            (source / "target" / "debug" / "sprocket").rename(binary)
    return binary


def named_binary(variable: str) -> Path | None:
    if not (named := os.environ.get(variable)):
        return None
    if not (found := shutil.which(named)):
        raise HarnessError(f"{variable}={named} is not an executable; unset it to build one")
    return Path(found).resolve()
