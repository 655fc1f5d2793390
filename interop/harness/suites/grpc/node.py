"""The scenarios in interop/grpc_node, on npm's `rocketmq-client-nodejs`."""

import shutil
import sys

from ... import artifacts
from ...process import Command, run_tool
from ...session import Job, Session
from ._program import Program

_SOURCES = artifacts.ROOT / "interop" / "grpc_node"


def prepare(session: Session) -> list[Job]:
    declaration = r"^exports\.(\w+) = async \(f\)"
    return Program("node", list(_SOURCES.glob("*.js")), declaration, _install).jobs(session)


def _install() -> Command:
    manifest = _SOURCES / "package.json"
    home = artifacts.download_directory("grpc-node", manifest)
    if not (complete := home / "complete").exists():
        print("fetching grpc-node", file=sys.stderr)
        home.mkdir(parents=True, exist_ok=True)
        shutil.copy(manifest, home)
        run_tool(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=home)
        complete.touch()
    return ["env", f"NODE_PATH={home / 'node_modules'}", "node", _SOURCES / "main.js"]
