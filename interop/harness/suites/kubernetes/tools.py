"""Helm, Kubernetes's programs, etcd and CoreDNS, as conda-forge builds them."""

import shutil
import sys
from pathlib import Path

from ... import artifacts
from ...process import run_tool

CHART = artifacts.ROOT / "deploy" / "helm" / "sprocket"

_PACKAGES = Path(__file__).with_name("packages.txt")


def fetch() -> Path:
    """The directory with the programs, fetched on first use."""
    prefix = artifacts.download_directory("kubernetes", _PACKAGES)
    if not (complete := prefix / "complete").exists():
        print("fetching kubernetes", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        run_tool(["micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, "--file", _PACKAGES])
        complete.touch()
    return prefix / "bin"
