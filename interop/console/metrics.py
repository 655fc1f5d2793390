"""The metrics, against traffic whose figures are known."""

import base64
import os
import re
import resource
import subprocess
import time
from pathlib import Path

from harness import wire
from harness.artifacts import ROOT
from harness.network import free_port

from .fixture import Fixture, equal, eventually, scenario
from .scrape import Scrape


@scenario
def figures_match_the_traffic(f: Fixture) -> None:
    server = f.serve("orders:1", messageDelayLevel="1h", flushDiskType="SYNC_FLUSH")
    client, started = server.client(), time.time()
    sent = [client.send("orders", b"x" * size) for size in [100] * 6 + [2000]]
    first_stored = time.time()
    client.must(320, wire.join_batch([(0, b"y", "")] * 3), b="orders", e=0, g=0, m="true")
    for _ in range(2):
        client.send("orders", b"later", DELAY=1)
    for _ in range(3):
        client.send("orders", b"later", TIMER_DELAY_SEC=3600)
    halves = [client.send("orders", b"half", TRAN_MSG="true") for _ in range(7)]
    for half, commit in zip(halves, [True, False, False], strict=False):
        client.decide(half, commit=commit)
    client.commit("offline", "orders", 4)
    client.join("billing", "one", "orders")
    pulled = client.pull("billing", "orders", 0, 5)
    client.commit("billing", "orders", 2)
    client.give_up("billing", sent[0])
    for topic, body in [("absent", b"x"), ("absent", b"x"), ("orders", b"")]:
        assert client.ask(310, body, b=topic, e=0, g=0).code != 0

    before, scrape, after = time.time(), Scrape(server), time.time()
    scrape.check()
    orders = {"topic": "orders", "cluster": "DefaultCluster", "node_id": "broker-a", "node_type": "broker"}
    normal = {**orders, "message_type": "normal", "is_system": "false"}
    billing, offline = ({**orders, "consumer_group": group} for group in ["billing", "offline"])
    wanted: list[tuple[str, dict[str, str], float]] = [
        ("rocketmq_messages_in_total", normal, 10),
        ("rocketmq_messages_in_total", {**orders, "message_type": "delay"}, 5),
        ("rocketmq_messages_in_total", {**orders, "message_type": "transaction"}, 7),
        ("rocketmq_throughput_in_total", {**orders, "message_type": "delay"}, 25),
        ("rocketmq_message_size_bucket", {**normal, "le": "1024.0"}, 9),
        ("rocketmq_message_size_bucket", {**normal, "le": "4096.0"}, 10),
        ("rocketmq_messages_out_total", billing, 5),
        ("rocketmq_throughput_out_total", billing, len(pulled.body)),
        ("rocketmq_consumer_lag_messages", {**offline, "is_retry": "false"}, 7),
        ("rocketmq_consumer_lag_messages", billing, 9),
        ("rocketmq_consumer_inflight_messages", billing, 3),
        ("rocketmq_consumer_ready_messages", billing, 6),
        ("rocketmq_consumer_connections", {"consumer_group": "billing", "language": "java", "version": "v5_5_1"}, 1),
        ("rocketmq_send_to_dlq_messages_total", billing, 1),
        ("sprocket_dead_letters", {"consumer_group": "billing"}, 1),
        ("rocketmq_commit_messages_total", orders, 1),
        ("rocketmq_rollback_messages_total", orders, 2),
        ("rocketmq_half_messages", {}, 4),
        ("rocketmq_timing_messages", {}, 3),
        ("sprocket_delayed_messages", {}, 2),
        ("sprocket_refusals_total", {"cause": "topic_not_exist"}, 2),
        ("sprocket_refusals_total", {"cause": "message_illegal"}, 1),
        ("sprocket_refusals_total", {"cause": "no_permission"}, 0),
        ("sprocket_send_latency_seconds_count", {}, 20),
        ("sprocket_ready", {}, 1),
    ]
    for name, labels, value in wanted:
        equal((name, labels, scrape.value(name, **labels)), (name, labels, value))
    age = scrape.value("rocketmq_consumer_lag_latency_milliseconds", **offline) / 1000
    assert before - first_stored - 0.002 <= age <= after - started + 0.002, age
    # Each send waited for a sync of its own.
    assert scrape.value("sprocket_sync_latency_seconds_count") >= 20
    assert 0 < scrape.value("sprocket_send_latency_seconds_sum") < after - started


@scenario
def members_at_odds_are_named_for_as_long_as_they_are(f: Fixture) -> None:
    server = f.serve("orders:1")
    odd_id = 'a"} 1\nforged{b="\\'
    one, twin, dissenter = server.client(), server.client(), server.client()
    one.join("billing", odd_id, "orders")
    twin.join("billing", odd_id, "orders")
    dissenter.join("billing", "picky", "orders", "paid")

    scrape = Scrape(server)
    scrape.check()
    first, second = (f"127.0.0.1:{client.connection.port}" for client in [one, twin])
    equal(scrape.value("sprocket_consumer_id_conflict", client_id=odd_id, address=first, other_address=second), 1)
    equal(scrape.value("sprocket_consumer_subscription_conflict", client_id=odd_id, other_client_id="picky"), 1)
    assert "subscribe differently" in server.request("/group?name=billing")[1]

    twin.connection.close()
    dissenter.join("billing", "picky", "orders")
    eventually(lambda: re.findall(r"^\w+_conflict\b", Scrape(server).text, re.MULTILINE), [])


@scenario
def messages_that_expire_unconsumed_are_counted_once(f: Fixture) -> None:
    server = f.serve("orders:1", mappedFileSizeCommitLog=65536, maxCommitLogSize=131072, cleanResourceInterval=20)
    client = server.client()
    client.commit("slow", "orders", 3)

    def counted_less_lost() -> float:
        lost = int(client.must(31, topic="orders", queueId=0).fields["offset"]) - 3
        counted = Scrape(server).values("sprocket_expired_unconsumed_messages_total", consumer_group="slow")
        return counted[0] - lost if counted else -1

    for _ in range(2):
        for _ in range(300):
            client.send("orders", b"x" * 1000)
        eventually(lambda: Scrape(server).value("sprocket_log_size_bytes") <= 131072, True)
        eventually(counted_less_lost, 0.0)
    scrape = Scrape(server)
    lost, left = (
        scrape.value(name, consumer_group="slow")
        for name in ["sprocket_expired_unconsumed_messages_total", "rocketmq_consumer_lag_messages"]
    )
    equal(lost + left, 597)


@scenario
def the_scrub_shows_its_passes_and_what_it_finds(f: Fixture) -> None:
    store = Path.home() / "scrubbed"
    server = f.serve("orders:1", storePathRootDir=store, scrubInterval=1, maxHashSlotNum=100, maxIndexNum=1000)
    server.client().send("orders", b"a body to damage")
    eventually(lambda: Scrape(server).value("sprocket_scrub_passes_total") >= 2, True)
    assert Scrape(server).value("sprocket_scrub_finish_time_seconds") > time.time() - 60
    assert re.search("scrubbed .* ago|scrubbing, ", server.request("/")[1])

    (store / "sprocket" / "format").unlink()
    with min((store / "commitlog").iterdir()).open("r+b") as log:
        log.seek(log.read(1 << 20).index(b"a body to damage"))
        log.write(b"?")
    names = ["sprocket_scrub_mended_total", "sprocket_damaged_records", "sprocket_damaged_files"]
    eventually(lambda: [Scrape(server).value(name) for name in names], [1.0, 1.0, 0.0])
    Scrape(server).check()
    overview = server.request("/")[1]
    assert "Damaged records and files on broker-a: 1" in overview
    assert "mended on broker-a since it started: 1" in overview


@scenario
def process_figures_are_those_of_the_broker(f: Fixture) -> None:
    before = time.time()
    server = f.serve("orders:1")
    first = Scrape(server)
    clients = [server.client() for _ in range(50)]
    for client in clients * 10:
        client.send("orders", b"x" * 1000)
    scrape, after = Scrape(server), time.time()
    assert 50 <= scrape.value("process_open_fds") - first.value("process_open_fds") < 100
    equal(scrape.value("process_max_fds"), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    # The time of the boot is known only to a second.
    assert before - 1.1 <= scrape.value("process_start_time_seconds") <= after
    cores = len(os.sched_getaffinity(0))
    assert (
        first.value("process_cpu_seconds_total") < scrape.value("process_cpu_seconds_total") < cores * (after - before)
    )
    assert 1 << 20 < scrape.value("process_resident_memory_bytes") < scrape.value("process_virtual_memory_bytes")
    assert scrape.value("process_threads") > 1


@scenario
def apaches_exporter_port_serves_metrics_alone_to_the_same_scrapers(f: Fixture) -> None:
    accounts = Path.home() / "accounts.yml"
    accounts.write_text("accounts:\n  - {accessKey: operator, secretKey: a-long-secret, admin: true}\n")
    server = f.serve(metricsExporterType="PROM", metricsPromExporterPort=0, aclEnable="true", aclFile=accounts)
    server.addresses["console"] = f"http://{server.addresses['metrics']}"
    login = f"Basic {base64.b64encode(b'operator:a-long-secret').decode()}"
    equal(server.request("/metrics")[0], 401)
    status, text = server.request("/metrics", Authorization=login)
    equal((status, "sprocket_ready{" in text), (200, True))
    for path in ["/", "/healthz", "/console.js", "/api/v1/topics"]:
        equal((path, server.request(path, Authorization=login)[0]), (path, 404))


@scenario
def manual_and_alerts_name_the_metrics_that_there_are(f: Fixture) -> None:
    member = {"controllerDLegerPeers": f"n0-127.0.0.1:{free_port()}", "controllerDLegerSelfId": "n0"}
    name_server = f.name_server(0, httpPort=0, enableControllerInNamesrv="true", **member)
    served = set(re.findall(r"^# TYPE (\w+)", Scrape(f.serve()).text + Scrape(name_server).text, re.MULTILINE))
    manual, alerts = ROOT / "docs" / "monitoring.md", ROOT / "deploy" / "alerts.yml"
    name = re.compile(r"\b((?:rocketmq|sprocket|process)_[a-z]\w+?)(?:_bucket)?\b")
    equal(set(name.findall(manual.read_text())) ^ served, set())
    equal(set(name.findall(alerts.read_text())) - served, set())
    subprocess.run(["promtool", "check", "rules", alerts], check=True)
