"""Deployments of the last release, upgraded node by node under load, and taken back."""

import shutil

from ...deployment import Broker, Deployment, Member
from ...process import HarnessError, run_tool
from ...servers import Server, Sprocket
from .checks import becomes, expect, expect_equal, expect_equal_logs, soon
from .failover import GROUP, SETTINGS, await_successor, await_whole_group, epoch_of, settle
from .held import HeldMessages
from .stage import SMALL_FILES, Stage
from .traffic import Traffic

_OLD_LEVEL, _NEW_LEVEL = "1", "2"


def failover_set_upgrades(stage: Stage, release: Sprocket) -> str:
    """While the versions are mixed, each is master of the other, and takes over from it after a kill."""
    deployment = stage.deployment
    _add_failover_set(deployment, release)
    with stage.start() as traffic:
        traffic.start()
        messages = HeldMessages(traffic, await_whole_group(deployment, traffic))
        _replace_name_servers(deployment, traffic, stage.server)

        master = await_whole_group(deployment, traffic)
        first = next(broker for broker in deployment.brokers if broker is not master)
        _replace(first, stage.server)
        _transfer(stage, traffic, to=first)
        _await_level(first, _OLD_LEVEL, waits_for="supports only level 1")
        messages.hold()
        second = _kill_master(deployment, traffic)
        expect(second.server is release, "a replica of the release succeeds an upgraded master")

        # An old master is killed, and only an upgraded replica can succeed it.
        (last,) = (broker for broker in deployment.brokers if broker not in (first, second))
        last.stop()
        becomes(f"the slaves in sync with {second}", 1, second.slaves_in_sync)
        traffic.await_acknowledgements(second)
        epoch = epoch_of(second)
        second.kill()
        expect_equal("the next master", str(first), str(await_successor(deployment, traffic, second, epoch)))
        second.server = stage.server
        second.start()

        becomes(f"the slaves in sync with {first}", 1, first.slaves_in_sync)
        traffic.await_acknowledgements(first)
        _await_level(first, _OLD_LEVEL, waits_for="supports only level 1")
        last.server = stage.server
        last.start()
        for broker in deployment.brokers:
            _await_level(broker, _NEW_LEVEL)
        messages.await_delivery(_kill_master(deployment, traffic))
        return settle(deployment, traffic)


def failover_set_goes_back(stage: Stage, release: Sprocket) -> str:
    """In the documented order, with the feature level held back meanwhile."""
    deployment = stage.deployment
    _add_failover_set(deployment, release)
    with stage.start() as traffic:
        traffic.start()
        _replace_name_servers(deployment, traffic, stage.server)
        for broker in _slaves_first(deployment, traffic):
            broker.settings["maxFeatureLevel"] = _OLD_LEVEL
            _replace(broker, stage.server)
            await_whole_group(deployment, traffic)
        master = _kill_master(deployment, traffic)
        _await_level(master, _OLD_LEVEL, waits_for="maxFeatureLevel")
        messages = HeldMessages(traffic, master)
        messages.hold()

        for broker in _slaves_first(deployment, traffic):
            broker.stop()
            _downgrade(stage, broker)
            broker.server = release
            broker.start()
            await_whole_group(deployment, traffic)
        _replace_name_servers(deployment, traffic, release)
        messages.await_delivery(_kill_master(deployment, traffic))
        return settle(deployment, traffic)


def fixed_roles_upgrade(stage: Stage, release: Sprocket) -> str:
    """One pair begins with its slave, and the other with its master."""
    deployment = stage.deployment
    for _ in range(2):
        deployment.add_name_server(release)
    (master, slave), (other_master, other_slave) = (
        [stage.add(release, name, role, SMALL_FILES) for role in ("SYNC_MASTER", "SLAVE")]
        for name in ("broker-a", "broker-b")
    )
    with stage.start() as traffic:
        traffic.start()

        def upgrade(*members: Member) -> None:
            for member in members:
                _replace(member, stage.server)
                traffic.await_acknowledgements(master, 50)
                traffic.await_acknowledgements(other_master, 50)

        upgrade(*deployment.name_servers, slave, master, other_master)
        _await_level(other_master, _OLD_LEVEL, waits_for="the slave with brokerId 1 supports only level 1")
        upgrade(other_slave)
        for broker in deployment.brokers:
            _await_level(broker, _NEW_LEVEL)
        summary = traffic.settle(master, other_master)
        expect_equal_logs(master, slave)
        expect_equal_logs(other_master, other_slave)

        slave.stop()
        _expect_no_way_back(stage, slave, release)
        return summary


def _expect_no_way_back(stage: Stage, slave: Broker, release: Sprocket) -> None:
    try:
        _downgrade(stage, slave)
    except HarnessError as refusal:
        expect("feature level 2" in str(refusal), f"the refusal names the level: {refusal}")
    else:
        raise HarnessError(f"the store of {slave} was downgraded after its level had risen")
    shutil.rmtree(slave.store)
    slave.server = release
    slave.launch()
    soon(f"{slave} is told why it cannot follow", lambda: "upgrade the slave" in slave.process.log.read_text())


def _add_failover_set(deployment: Deployment, server: Server) -> None:
    controlled = deployment.add_controller(server)
    for _ in range(3):
        deployment.add_broker(server, {**SETTINGS, **controlled})


def _replace(member: Member, server: Server) -> None:
    member.stop()
    member.server = server
    member.start()


def _replace_name_servers(deployment: Deployment, traffic: Traffic, server: Server) -> None:
    """A master is killed after the second, so that members of both versions have to agree on its successor."""
    for number, name_server in enumerate(deployment.name_servers):
        _replace(name_server, server)
        await_whole_group(deployment, traffic)
        if number == 1:
            _kill_master(deployment, traffic)


def _slaves_first(deployment: Deployment, traffic: Traffic) -> list[Broker]:
    master = await_whole_group(deployment, traffic)
    return sorted(deployment.brokers, key=lambda broker: broker is master)


def _kill_master(deployment: Deployment, traffic: Traffic) -> Broker:
    """Returns its successor, once the former master is in sync again."""
    master = await_whole_group(deployment, traffic)
    epoch = epoch_of(master)
    master.kill()
    await_successor(deployment, traffic, master, epoch)
    master.start()
    return await_whole_group(deployment, traffic)


def _transfer(stage: Stage, traffic: Traffic, to: Broker) -> None:
    await_whole_group(stage.deployment, traffic)
    _run(stage, "cluster", "transfer", GROUP, "--to", to.address, "-n", stage.deployment.namesrv_address)
    expect_equal("the master", str(to), str(await_whole_group(stage.deployment, traffic)))


def _downgrade(stage: Stage, broker: Broker) -> None:
    _run(stage, "store", "downgrade", str(broker.store))


def _run(stage: Stage, *arguments: str) -> None:
    assert isinstance(stage.server, Sprocket)
    run_tool([stage.server.binary, *arguments])


def _await_level(broker: Broker, level: str, waits_for: str = "") -> None:
    becomes(f"the feature level of {broker}", level, lambda: broker.status()["featureLevel"])
    soon(f"{broker} says {waits_for!r}", lambda: waits_for in broker.status().get("featureLevelWaitsFor", ""))
