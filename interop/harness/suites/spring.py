"""The Spring Boot applications in interop/spring. SpringMain.java describes the dialogue."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .. import applications, artifacts, jvm
from ..process import Process, run_tool
from ..session import Job, Outcome, Session, Verdict

_SOURCES = artifacts.ROOT / "interop" / "spring"
_BORROWED = [artifacts.ROOT / "interop" / "java" / "common" / name for name in ("Check.java", "Harness.java")]
_JVM_SECONDS = 600

_EXCUSES = {
    (4, "timedMessageWaitsForItsMoment"): "4.9 has no timers",
    (4, "templateReceivesAndCommits"): "4.9 lacks the request that a 5.x lite pull uses",
    (4, "traceRecordsSendingAndConsuming"): "4.9 stores no MSG_REGION to trace by",
}


def prepare(session: Session) -> list[Job]:
    found = applications.find("spring", _SOURCES.glob("*.java"), r"^    static void (\w+)\(Stage ")
    scenarios, excused = applications.select(session, found, _EXCUSES)
    if not scenarios:
        return excused
    classpath = _compile(session.directory / "spring-classes")
    names = [scenario.name for scenario in scenarios]
    return [*excused, Job("spring", names, partial(_play, session, classpath, scenarios))]


def _compile(classes: Path) -> str:
    jars = artifacts.maven_classpath("spring", _SOURCES / "pom.xml")
    # The client deprecates its administrative calls, and the starter offers nothing in their place.
    lint = ["-Xlint:all,-path,-deprecation", "-Werror"]
    sources = [*_BORROWED, *_SOURCES.glob("*.java")]
    run_tool(["javac", *lint, "-proc:none", "-encoding", "UTF-8", "-cp", jars, "-d", classes, *sources])
    return f"{classes}{os.pathsep}{jars}"


def _play(
    session: Session, classpath: str, scenarios: Sequence[applications.Scenario], directory: Path
) -> Iterator[Outcome]:
    unreported = {scenario.topic: scenario for scenario in scenarios}
    options = [
        *jvm.QUICK,
        "-Drocketmq.client.rebalance.waitInterval=1000",
        "-Drocketmq.client.rebalance.lockInterval=1000",
    ]
    command = [
        *jvm.java(directory / "client", classpath, options),
        "interop.SpringMain",
        session.shared_cluster().namesrv_address,
        *(f"{scenario.source.stem}.{scenario.function}.{scenario.topic}" for scenario in scenarios),
    ]
    process = Process(command, directory / "client.log", talks=True)
    try:
        for event in map(json.loads, process.lines(_JVM_SECONDS)):
            verdict = Verdict.FAILED if "failure" in event else Verdict.PASSED
            yield Outcome(unreported.pop(event["topic"]).name, verdict, event.get("failure", ""))
        if unreported:
            raise process.error("ended before its scenarios did")
    finally:
        process.kill()
