"""What an operator does with the commands."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from .shell import Shell, column, eventually, expect

Scenario = Callable[[Shell], None]


def _fill(shell: Shell, queues: int, bodies: list[str], options: str = "") -> list[Any]:
    """Makes topic `@` with these messages, and returns their receipts."""
    shell.run(f"topic create @ --queues {queues}")
    receipts = shell.lines(f"send @ {options}", "\n".join(bodies))
    _await_stored(shell, len(bodies))
    return receipts


def _await_stored(shell: Shell, count: int) -> None:
    eventually("messages stored", lambda: sum(column(shell.run("topic describe @")["queues"], "end")), count)


def _committed(shell: Shell) -> list[int]:
    return [queue["committed"] for queue in shell.run("group lag @")["queues"] if queue["topic"] == shell.name]


def _time(millis: int) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)).isoformat()


def await_figures(shell: Shell) -> None:
    if shell.cluster.server.name.startswith("apache"):
        # Until its first sample of rates, it answers the request for its figures with an exception.
        eventually("an answer", lambda: shell.succeeds("cluster"), True)


def cluster_and_settings(shell: Shell) -> None:
    await_figures(shell)
    [broker] = shell.run("cluster")
    server = shell.cluster.server.name.replace("-", " ")
    expect("the version", broker["version"].lower()[: len(server)], server)
    # Apache gives no rates until it has taken its first samples.
    eventually("gaps", lambda: [key for key, value in shell.run("cluster")[0].items() if value is None], ["error"])
    changed = shell.run("config set fileReservedTime=47 deleteWhen=03;04 --yes")
    expect("the new values", column(changed, "to"), ["03;04", "47"])
    shell.fails("config set fileReserveTime=1 --yes", "is it fileReservedTime?")
    [name_server] = shell.run("config get listenPort --name-servers").values()
    expect("the name server's port", name_server["listenPort"], str(shell.cluster.namesrv_port))


def topic_from_creation_to_deletion(shell: Shell) -> None:
    _fill(shell, 2, ["x"])
    shell.run("topic create @ --queues 2")
    shell.run("topic update @ --queues 3 --permission read --yes")
    [listed] = [topic for topic in shell.run("topic list") if topic["name"] == shell.name]
    share = {"broker": "broker-a", "read_queues": 3, "write_queues": 3, "permission": "read"}
    expect("the topic", listed["shares"], [share])
    expect("the doctor's note", column(shell.run("doctor --topic @ --disk-limit 100"), "kind"), ["not-writable"])
    expect("messages deleted", shell.run("topic delete @ --yes")["messages"], 1)
    shell.fails("topic describe @", "there is no topic")
    shell.fails("doctor --topic @ --disk-limit 100", "no-route")


def consume_commits_what_it_printed(shell: Shell) -> None:
    bodies = [str(number) for number in range(40)]
    _fill(shell, 4, bodies)
    first = shell.lines("consume @ --group @ --from first --count 7")
    expect("offsets", _committed(shell), [column(first, "queue").count(queue) for queue in range(4)])
    expect("the lag", shell.run("group lag @")["messages"], 33)
    shell.fails("doctor --group @ --patience 0s --disk-limit 100", "unpulled-backlog")
    rest = shell.lines("consume @ --group @ --from first --count 33")
    expect("all bodies", sorted(column(first + rest, "body"), key=int), bodies)


def lines_keep_their_order_under_a_key(shell: Shell) -> None:
    bodies = [str(number) for number in range(5000)]
    receipts = _fill(shell, 4, bodies, "--ordering-key k")
    expect("offsets in the order of the lines", column(receipts, "offset") == list(range(len(bodies))), True)
    consumed = shell.lines(f"consume @ --group @ --from first --count {len(bodies)}")
    expect("bodies in the order of the lines", column(consumed, "body") == bodies, True)
    expect("the ids that were printed", column(consumed, "id") == column(receipts, "id"), True)


def messages_are_found_and_a_stopped_group_is_reset(shell: Shell) -> None:
    [receipt] = _fill(shell, 1, ["large" * 2000], "--key k")
    for body in ("second", "third"):
        time.sleep(0.05)
        shell.run(f"send @ {body}")
    _await_stored(shell, 3)
    eventually("by key", lambda: column(shell.run("message key @ k"), "body"), ["large" * 2000])
    shell.lines("consume @ --group @ --from first --count 1")
    for search in (f"id {receipt['id']}", f"id {receipt['offset_id']}", "offset @ 0 0"):
        [found] = shell.run(f"message {search}")
        expect(search, (found["id"], found["groups"]), (receipt["id"], {shell.name: "consumed"}))

    # The second message is the nearest to this time, but before it.
    just_after = _time(shell.run("message offset @ 0 1")[0]["stored_at"] + 1)
    expect("by time", column(shell.run(f"message time @ --from {just_after}"), "body"), ["third"])
    for position, offset in (("last", 3), ("first", 0), (just_after, 2), ("1 --queue 0", 1)):
        shell.run(f"group reset @ @ --to {position} --yes")
        expect(f"the offset after a reset to {position}", _committed(shell), [offset])
    expect("what comes next", shell.run("consume @ --group @ --count 1")["body"], "second")
    shell.run("group delete @ --yes")
    shell.fails("group lag @", "there is no group")


def java_member_is_shown_given_its_dead_letter_reset_and_diagnosed(shell: Shell) -> None:
    [receipt] = _fill(shell, 2, ["large" * 2000], "--tag poison")
    shell.run("group create @")
    received = shell.start_java_member("poison || other")

    def deliveries() -> int:
        return received.read_text().splitlines().count(f"{shell.name} {receipt['id']}")

    def fate() -> object:
        return shell.run(f"message id {receipt['offset_id']}")[0]["groups"]

    eventually("dead letters", lambda: column(shell.run("group dead-letters @"), "id"), [receipt["id"]])
    eventually("its fate", fate, {shell.name: "dead-letter"})
    [member] = shell.run("group members @")
    expect("its subscription", column(member["subscriptions"], "expression"), ["other || poison"])
    expect("its queues", column(member["queues"], "topic").count(shell.name), 2)

    expect("letters sent again", [shell.run("group resend @ --yes")["resent"] for _ in range(2)], [1, 0])
    eventually("deliveries after the resend", deliveries, 2)
    eventually("its fate", fate, {shell.name: "retried"})
    eventually("messages committed", lambda: sum(_committed(shell)), 1)
    shell.run("group reset @ @ --to first --yes")
    eventually("deliveries after the reset", deliveries, 3)

    shell.start_java_member("other")
    eventually("members", lambda: len(shell.run("group members @")), 2)
    shell.fails("doctor --group @ --patience 1h --disk-limit 100", "different-subscriptions")


def bench_times_each_message(shell: Shell) -> None:
    report = shell.run("bench --duration 2s --warm-up 0s --rate 10 --queues-per-broker 2")
    expect("messages sent and received", [report[part]["messages"] for part in ("send", "end_to_end")], [20, 20])
    left = [topic for topic in column(shell.run("topic list"), "name") if topic.startswith("sprocket-bench")]
    expect("topics left over", left, [])


SCENARIOS: list[Scenario] = [
    cluster_and_settings,
    topic_from_creation_to_deletion,
    consume_commits_what_it_printed,
    lines_keep_their_order_under_a_key,
    messages_are_found_and_a_stopped_group_is_reset,
    java_member_is_shown_given_its_dead_letter_reset_and_diagnosed,
    bench_times_each_message,
]
