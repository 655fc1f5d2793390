"""Three replicas and three controller members, each on a host of its own, under one fault after another."""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass

from ... import namespaces
from ...deployment import Broker, Deployment, Host
from ...namespaces import Router
from ...process import HarnessError
from .checks import becomes, expect
from .failover import SETTINGS, await_successor, await_whole_group, epoch_of, settle
from .stage import Stage
from .traffic import Traffic


def partitions_and_kills(stage: Stage) -> str:
    """Each round has every fault once. Its number seeds their order, and the choice of victims."""
    deployment = stage.deployment
    rounds = os.environ.get("PARTITION_ROUNDS", "1")
    if not rounds.isdecimal():
        raise HarnessError(f"PARTITION_ROUNDS={rounds} is not a whole number")
    with namespaces.router() as router:
        controlled = deployment.add_controller(stage.server, [router.add_host() for _ in range(3)])
        for _ in range(3):
            deployment.add_broker(stage.server, {**SETTINGS, **controlled}, router.add_host())
        with stage.start() as traffic:
            traffic.start()
            for seed in range(int(rounds)):
                chance = random.Random(seed)
                for fault in chance.sample(_FAULTS, len(_FAULTS)):
                    try:
                        _suffer(fault, deployment, traffic, router, chance)
                    except HarnessError as error:
                        raise HarnessError(f"in round {seed}, {fault.__name__.strip('_')}: {error}") from error
            return settle(deployment, traffic)


@dataclass(frozen=True)
class _Scene:
    """The cluster as it is when a fault begins. The application reaches every host throughout."""

    deployment: Deployment
    traffic: Traffic
    router: Router
    chance: random.Random
    master: Broker
    epoch: int

    @property
    def slaves(self) -> list[Broker]:
        return [broker for broker in self.deployment.brokers if broker is not self.master]

    @property
    def other_hosts(self) -> list[Host]:
        return [member.host for member in self.deployment.members if member is not self.master]

    def await_successor(self) -> Broker:
        return await_successor(self.deployment, self.traffic, self.master, self.epoch)


_Fault = Callable[[_Scene], None]


def _suffer(fault: _Fault, deployment: Deployment, traffic: Traffic, router: Router, chance: random.Random) -> None:
    master = await_whole_group(deployment, traffic)
    fault(_Scene(deployment, traffic, router, chance, master, epoch_of(master)))
    router.heal()
    down = [member for member in deployment.members if not member.is_up]
    for member in down:
        member.launch()
    for member in down:
        member.await_ready()
    await_whole_group(deployment, traffic)


def _master_killed(scene: _Scene) -> None:
    scene.master.kill()
    scene.await_successor()


def _master_frozen(scene: _Scene) -> None:
    scene.master.freeze()
    scene.await_successor()
    scene.master.thaw()


def _master_cut_off(scene: _Scene) -> None:
    scene.router.cut(scene.master.host, scene.other_hosts)
    scene.await_successor()
    _expect_fenced(scene.master)


def _master_unheard(scene: _Scene) -> None:
    for host in scene.other_hosts:
        scene.router.drop(scene.master.host, host)
    scene.await_successor()
    _expect_fenced(scene.master)


def _master_cut_from_controller(scene: _Scene) -> None:
    scene.router.cut(scene.master.host, [member.host for member in scene.deployment.name_servers])
    scene.await_successor()
    _expect_fenced(scene.master)


def _slave_falls_behind_and_master_is_killed(scene: _Scene) -> None:
    behind, current = scene.chance.sample(scene.slaves, 2)
    scene.router.cut(scene.master.host, [behind.host])
    becomes("the slaves in sync", 1, scene.master.slaves_in_sync)
    scene.traffic.await_acknowledgements(scene.master)
    scene.master.kill()
    expect(scene.await_successor() is current, f"{current} is elected, as {behind} lacks acknowledged messages")


def _master_alone_in_sync_is_killed(scene: _Scene) -> None:
    """Nobody else may be elected, so the group has to wait for it."""
    scene.router.cut(scene.master.host, [slave.host for slave in scene.slaves])
    becomes("the slaves in sync", 0, scene.master.slaves_in_sync)
    scene.traffic.await_acknowledgements(scene.master)
    scene.master.kill()
    scene.traffic.await_attempts(1000)
    for slave in scene.slaves:
        _expect_fenced(slave)


def _master_and_a_controller_member_killed(scene: _Scene) -> None:
    scene.chance.choice(scene.deployment.name_servers).kill()
    _master_killed(scene)


def _controller_split_three_ways(scene: _Scene) -> None:
    first, second, third = (member.host for member in scene.deployment.name_servers)
    scene.router.cut(first, [second, third])
    scene.router.cut(second, [third])
    scene.traffic.await_acknowledgements(scene.master, 600)


def _everything_killed(scene: _Scene) -> None:
    for member in scene.deployment.members:
        member.kill()


def _expect_fenced(broker: Broker) -> None:
    expect(not broker.takes_a_send(), f"{broker} acknowledges nothing")


_FAULTS: list[_Fault] = [
    _master_killed,
    _master_frozen,
    _master_cut_off,
    _master_unheard,
    _master_cut_from_controller,
    _slave_falls_behind_and_master_is_killed,
    _master_alone_in_sync_is_killed,
    _master_and_a_controller_member_killed,
    _controller_split_three_ways,
    _everything_killed,
]
