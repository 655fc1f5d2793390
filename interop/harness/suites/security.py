"""Apache's clients with credentials, and over TLS.

Besides the scenarios about who is let in, it plays some of the ordinary ones again, as an account that is no admin.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from .. import applications
from ..secured import Certificates, SecuredCluster, TlsMode
from ..servers import Sprocket
from ..session import Job, Outcome, Session, not_applicable
from . import go, java

_MODES: dict[str, TlsMode] = {"plain": "permissive", "tls": "enforcing"}

# Each is the start of some scenarios' names.
_JAVA = {
    "plain": ("access/stranger",),
    "tls": ("access/", "consuming/orderly", "sending/large-body", "transactions/check-back"),
}
_GO = {
    "plain": (
        "access/",
        "administration/consumer-creates-a-group",
        "consuming/pull-reads",
        "retries/failed-message",
        "sending/batch",
        "sending/one-way",
        "transactions/",
    ),
    "tls": (
        "access/",
        "consuming/pull-reads",
        "retries/failed-message",
        "sending/batch",
        "tls/",
        "transactions/",
    ),
}

_ACL_COMMANDS = "access/mqadmin-adds-changes-and-deletes-an-account"
_QUERY = "access/application-finds-a-message-by-key-and-id"


def prepare(session: Session) -> list[Job]:
    jobs = [job for generation in session.clients for link in _JAVA for job in _java_jobs(session, generation, link)]
    jobs += [job for link in _GO for job in _go_jobs(session, link)]
    if session.server.name == "apache-5":
        reason = "Apache 5.5 reads no plain_acl.yml"
        return [not_applicable(scenario, reason) for job in jobs for scenario in job.scenarios]
    return jobs


@cache
def _certificates(session: Session) -> Certificates:
    return Certificates.make(session.directory / "certificates")


def _chosen(names: Sequence[str], starts: Sequence[str]) -> list[str]:
    unused = [start for start in starts if not any(name.startswith(start) for name in names)]
    assert not unused, f"no scenario's name starts with {unused}"
    return [name for name in names if name.startswith(tuple(starts))]


def _java_jobs(session: Session, generation: int, link: str) -> Iterator[Job]:
    suite = f"security/java{generation}/{link}"
    classpath, described = java.catalogue(session, generation)
    reasons = {scenario["name"]: scenario.get("notApplicable") for scenario in described}
    if generation == 5:
        reasons[_ACL_COMMANDS] = "the tools of 5.5 have no commands for plain_acl.yml"
    if session.server.name == "apache-4":
        reasons[_QUERY] = "4.9 leaves out of a query's signature a field that the client signs"
    names = []
    for name in _chosen(list(reasons), _JAVA[link]):
        if not session.wants(f"{suite}/{name}"):
            continue
        if reason := reasons[name]:
            yield not_applicable(f"{suite}/{name}", reason)
        else:
            names.append(f"{suite}/{name}")
    if not names:
        return
    certificates = _certificates(session)
    tls = ["tls.enable=true", *certificates.properties("client")] if link == "tls" else []
    batch = java.Batch(session, classpath, "SECURED", ["interop.accounts=true", *tls], names)

    def play(directory: Path) -> Iterator[Outcome]:
        with SecuredCluster(session.server, directory, certificates, _MODES[link], "require") as cluster:
            yield from batch.converse(directory, cluster.namesrv_address)

    yield Job(suite, names, play)


def _go_jobs(session: Session, link: str) -> Iterator[Job]:
    suite = f"security/go/{link}"
    found = {scenario.name.removeprefix(f"{suite}/"): scenario for scenario in go.find(suite)}
    scenarios = [found[name] for name in _chosen(list(found), _GO[link]) if session.wants(found[name].name)]
    if not scenarios:
        return
    binary, certificates = go.build(session.directory, tls=link == "tls"), _certificates(session)

    def play(directory: Path) -> Iterator[Outcome]:
        def play_one(scenario: applications.Scenario) -> Outcome:
            refusal = {"INTEROP_REFUSAL_CODE": "16" if isinstance(session.server, Sprocket) else "1"}
            env = applications.environment(cluster, scenario) | refusal
            return applications.play_in_process(scenario, go.command(binary, scenario), directory / scenario.topic, env)

        with (
            # This client cannot show a certificate.
            SecuredCluster(session.server, directory, certificates, _MODES[link], "none") as cluster,
            ThreadPoolExecutor(len(scenarios)) as pool,
        ):
            yield from pool.map(play_one, scenarios)

    yield Job(suite, [scenario.name for scenario in scenarios], play)
