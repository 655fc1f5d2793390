"""`sprocket store`, on a cluster whose broker is stopped."""

from pathlib import Path

from ...cluster import Cluster
from ...process import HarnessError, run_tool
from ...servers import Sprocket


def verify(sprocket: Sprocket, store: Path) -> None:
    report = run_tool([sprocket.binary, "store", "verify", store])
    if not report.splitlines()[-1].startswith("sound"):
        raise HarnessError(f"the store is not sound: {report}")


def export(sprocket: Sprocket, cluster: Cluster, generation: int) -> str:
    return run_tool([sprocket.binary, "store", "export", "--for", {4: "4.9", 5: "5"}[generation], cluster.store])
