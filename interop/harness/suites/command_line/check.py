"""`sprocket check`, on the file and the store of an Apache broker that is running."""

import json
import os
import signal
from pathlib import Path

from ...network import ask
from .scenarios import Scenario, await_figures
from .shell import Shell, eventually, expect

_GET_ALL_TOPICS = 21
_GET_ALL_GROUPS = 201
_SET_REQUEST_MODE = 401


def _check(shell: Shell, options: str = "") -> list[str]:
    """All but the notes, as `kind subject`. The verdict and the exit status must agree with them."""
    status, report = shell.verdict(f"check -c {shell.cluster.store.with_name('broker.conf')} {options}")
    found = {f"{it['kind']} {it['subject']}" for it in report["findings"] if it["severity"] != "note"}
    expect(f"the verdict on {found}", (status, report["safe"]), (1, False) if found else (0, True))
    return sorted(found)


def _ask(shell: Shell, code: int, body: object = None) -> bytes | None:
    encoded = b"" if body is None else json.dumps(body).encode()
    return ask(shell.cluster.broker_host, shell.cluster.broker_port, code, encoded)


def _stamps(store: Path) -> dict[Path, tuple[int, int, int]]:
    stats = {path: path.stat() for path in [store, *store.rglob("*")]}
    return {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()}


def _expect_nothing_changed(shell: Shell) -> None:
    def tables() -> list[bytes | None]:
        return [_ask(shell, code) for code in (_GET_ALL_TOPICS, _GET_ALL_GROUPS)]

    before = tables()
    _check(shell)
    expect("the topics and groups are unchanged", None not in before and tables() == before, True)

    # Only while Apache is frozen does nothing else write to its store.
    pid = shell.cluster.broker.process.pid
    os.kill(pid, signal.SIGSTOP)
    try:
        tasks = Path(f"/proc/{pid}/task")
        eventually("all stopped", lambda: all("\tT" in (it / "status").read_text() for it in tasks.iterdir()), True)
        stamps, found = _stamps(shell.cluster.store), _check(shell, "--timeout 2s")
        expect("files that were touched", set(_stamps(shell.cluster.store).items()) ^ set(stamps.items()), set())
        expect("what is not known", "not-checked the running broker's topics, clients and users" in found, True)
    finally:
        os.kill(pid, signal.SIGCONT)


def _expect_plain_use_to_be_safe(shell: Shell) -> None:
    await_figures(shell)
    shell.run("topic create @ --queues 2")
    shell.run("send @ now")
    shell.run("consume @ --group pulling --from first --count 1")
    expect("findings", _check(shell), [])


def check_passes_a_broker_in_plain_use(shell: Shell) -> None:
    _expect_plain_use_to_be_safe(shell)
    _expect_nothing_changed(shell)


def check_passes_pop_and_finds_a_compacted_topic(shell: Shell) -> None:
    _expect_plain_use_to_be_safe(shell)
    shell.run("group create @")
    mode = {"topic": shell.name, "consumerGroup": shell.name, "mode": "POP", "popShareQueueNum": 0}
    expect("the mode is set", _ask(shell, _SET_REQUEST_MODE, mode) is not None, True)
    received = shell.start_java_member("*", "-DbrokerAssigns=true")
    eventually("a message popped", lambda: shell.name in received.read_text(), True)
    shell.run("topic create priority --queues 2 --attribute message.type=PRIORITY")
    expect("findings", _check(shell), [])

    shell.run("topic create compacted --queues 1 --attribute cleanup.policy=COMPACTION")
    types = [found for found in _check(shell) if found.startswith("topic-type")]
    expect("topic types", types, ["topic-type compacted"])
    _expect_nothing_changed(shell)


CHECKS: dict[str, Scenario] = {
    "apache-4": check_passes_a_broker_in_plain_use,
    "apache-5": check_passes_pop_and_finds_a_compacted_topic,
}
