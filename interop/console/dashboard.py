"""The Grafana dashboard, on scrapes of two replica sets. promtool evaluates its queries."""

import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.artifacts import ROOT
from harness.wire import Json

from .client import Client
from .fixture import Fixture, Server, equal, eventually, scenario
from .scrape import Scrape

_DASHBOARD = json.loads((ROOT / "deploy" / "grafana-dashboard.json").read_text())
_VARIABLES = {"$cluster": "DefaultCluster", "$broker": ".*", "$topic": ".*", "$group": ".*", "$__rate_interval": "5m"}
_SELECTOR = re.compile(r"\b((?:rocketmq|sprocket|process)_\w+)(?:\{([^}]*)\})?")
_MARK = 'label_replace(vector(1), "mark", "yes", "", "")'
_SMALL_LOG = {"mappedFileSizeCommitLog": 65536, "maxCommitLogSize": 131072, "cleanResourceInterval": 20}


class History:
    """Scrapes a minute apart, as Prometheus would have stored them."""

    def __init__(self, rounds: Sequence[Mapping[str, Scrape]]) -> None:
        self._last = f"{len(rounds) - 1}m"
        self._labels: dict[str, set[str]] = {}
        self._series: dict[str, list[str]] = {}
        for minute, scrapes in enumerate(rounds):
            for instance, scrape in scrapes.items():
                for name, own_labels, value in scrape.samples:
                    labels = {**own_labels, "instance": instance}
                    self._labels.setdefault(name, set()).update(labels)
                    series = name + "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items()) + "}"
                    self._series.setdefault(series, ["_"] * len(rounds))[minute] = f"{value:f}"

    def faults(self, query: str, legend: str = "") -> list[str]:
        """What the query names that is not there. PromQL itself would pass over those."""
        faults, known = [], set()
        for name, matchers in _SELECTOR.findall(query):
            if name not in self._labels:
                faults.append(f"no metric {name}")
                continue
            known |= self._labels[name]
            faults += [
                f"no {label} in {name}" for label in {*re.findall(r'(\w+)[=!]~?=?"', matchers)} - self._labels[name]
            ]
        grouping = " ".join(re.findall(r"\b(?:by|without|on|ignoring|group_left|group_right) ?\(([^)]*)\)", query))
        named = {*re.findall(r"\w+", grouping), *re.findall(r"\{\{(\w+)\}\}", legend)}
        return faults + [f"no label {label}" for label in named - known]

    def evaluate(self, expected: Mapping[str, float]) -> str:
        """What promtool objects to, if these queries do not each give one sample of that value. Alerts are in force."""
        tests = [
            {"expr": f"sum({_bind(query)})", "eval_time": self._last, "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in expected.items()
        ]
        series = [{"series": name, "values": " ".join(values)} for name, values in self._series.items()]
        file = Path.home() / "queries.json"
        test = {"interval": "1m", "input_series": series, "promql_expr_test": tests}
        file.write_text(json.dumps({"rule_files": [str(ROOT / "deploy" / "alerts.yml")], "tests": [test]}))
        done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
        return "" if done.returncode == 0 else done.stdout + done.stderr


def _bind(query: str) -> str:
    return re.sub(r"\$\w+", lambda variable: _VARIABLES[variable[0]], query)


def _has_numbers(query: str, legend: str = "") -> Iterator[str]:
    """Queries that give 1 if this one gives a number, and gives it each of the legend's labels."""
    yield f"sgn(count(({query}) > -Inf))"
    for label in re.findall(r"\{\{(\w+)\}\}", legend):
        yield f'count(count by (mark) (label_replace({query}, "mark", "yes", "{label}", ".+")) and on (mark) {_MARK})'


def _queries() -> Iterator[tuple[str, str]]:
    """Each with its legend."""
    for panel in _panels():
        for target in panel["targets"]:
            yield target["expr"], target["legendFormat"]
    for variable in _DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            call = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"])
            assert call, variable["query"]
            yield call[1], "{{" + call[2] + "}}"


def _panels() -> list[Json]:
    panels = [panel for outer in _DASHBOARD["panels"] for panel in [outer, *outer.get("panels", [])]]
    return [panel for panel in panels if panel["type"] != "row"]


def _work(client: Client) -> None:
    """Leaves 5 messages, a dead letter, 2 delays, 3 timers and 4 transactions waiting."""
    sent = [client.send("orders", b"order") for _ in range(5)]
    client.join("billing", "one", "orders")
    client.pull("billing", "orders", 0, 2)
    client.commit("billing", "orders", 0)
    client.give_up("billing", sent[0])
    kinds: list[tuple[int, dict[str, str]]] = [
        (2, {"DELAY": "1"}),
        (3, {"TIMER_DELAY_SEC": "3600"}),
        (4, {"TRAN_MSG": "true"}),
    ]
    for count, properties in kinds:
        for _ in range(count):
            client.send("orders", b"later", queue=0, flags=0, **properties)


def _lose_messages(server: Server, client: Client) -> None:
    def lost() -> float:
        return sum(Scrape(server).values("sprocket_expired_unconsumed_messages_total"))

    before = lost()
    for _ in range(30):
        client.send("logs", b"x" * 10_000)
    eventually(lambda: lost() > before, True)


def _history(f: Fixture) -> History:
    common = {"namesrvAddr": f.name_server(0).addresses["name server"], "messageDelayLevel": "1h"}
    nodes = {}
    for name in "ab":
        nodes[name] = f.broker(**common, brokerName=name)
        nodes[f"{name}-slave"] = f.broker(**common, brokerName=name, brokerRole="SLAVE", brokerId=1)
    nodes["small"] = f.broker(**common, brokerName="small", **_SMALL_LOG)
    clients = {name: nodes[name].client() for name in ["a", "b", "small"]}
    for name, client in clients.items():
        client.must(17, topic="logs" if name == "small" else "orders", readQueueNums=1, writeQueueNums=1, perm=6)
    clients["small"].commit("slow", "logs", 0)
    eventually(lambda: {node.request("/readyz")[0] for node in nodes.values()}, {200})

    rounds = []
    for count in (1, 2):
        _work(clients["a"])
        _work(clients["b"])
        _lose_messages(nodes["small"], clients["small"])
        # Or a query that counts slaves too could give the right figure.
        eventually(
            lambda: [Scrape(nodes[name]).value("rocketmq_half_messages") for name in ["a-slave", "b-slave"]],
            [4.0 * count] * 2,
        )
        rounds.append({name: Scrape(node) for name, node in nodes.items()})
    return History(rounds)


@scenario
def every_query_finds_figures_and_counts_no_slave_twice(f: Fixture) -> None:
    history = _history(f)
    queries = list(_queries())
    equal([(query, fault) for query, legend in queries for fault in history.faults(query, legend)], [])
    equal(history.evaluate({check: 1 for query, legend in queries for check in _has_numbers(query, legend)}), "")

    first_queries = {panel["title"]: panel["targets"][0]["expr"] for panel in _panels()}
    # Two masters have each worked twice.
    figures = {
        "Lag": 20,
        "Lag by group": 20,
        "Dead letters": 4,
        "Dead letters by group": 4,
        "Delays and retries": 8,
        "Timers": 12,
        "Open transactions": 16,
        "Ready brokers": 5,
        "Replica sets without a master": 0,
    }
    wanted = {first_queries[title].replace("$group", "billing"): figure for title, figure in figures.items()}
    equal(history.evaluate(wanted), "")

    # The checks themselves can fail.
    for query in ["sprocket_ready or sprocket_gone", 'sprocket_ready{gone!="a"}', "sum by (gone) (sprocket_ready)"]:
        assert history.faults(query), query
    for query, legend in [("sprocket_ready == 7", ""), ("vector(0) / 0", ""), ("sum(sprocket_ready)", "{{instance}}")]:
        assert history.evaluate(dict.fromkeys(_has_numbers(query, legend), 1)), query
