"""What Linux tells of processes, the disk and the hardware."""

import os
import platform
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path


def describe() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), {memory:.0f} GiB and Linux {kernel}"


def anonymous_bytes(pid: int) -> int:
    (kibibytes,) = re.findall(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024


def cpu_seconds(pids: Iterable[int]) -> float:
    return sum(_name_and_cpu(Path(f"/proc/{pid}"))[1] for pid in pids)


def cpu_seconds_by_thread(pid: int) -> dict[str, float]:
    """Threads of one name count as one, whatever their numbers. The main thread is a network thread too."""
    seconds: dict[str, float] = defaultdict(float)
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            name, used = _name_and_cpu(thread)
            seconds["network" if thread.name == str(pid) else name.rstrip("-0123456789")] += used
    return seconds


def _name_and_cpu(task: Path) -> tuple[str, float]:
    name, _, rest = (task / "stat").read_text().partition("(")[2].rpartition(") ")
    user, system = rest.split()[11:13]
    return name, (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def await_quiet(pids: Sequence[int]) -> None:
    """Until they use under a third of a core, or for 10 s. Apache builds its queues and index after it has answered."""
    step = 0.2
    for _ in range(50):
        before = cpu_seconds(pids)
        time.sleep(step)
        if cpu_seconds(pids) - before < step / 3:
            return


def pin(pids: Iterable[int], cores: Iterable[int]) -> None:
    for thread in [thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()]:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def disk_busy_seconds(directory: Path) -> float:
    """How long its device has had requests in flight; always 0 if it is not on a block device."""
    device = directory.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counters.read_text().split()[9]) / 1000 if counters.exists() else 0
