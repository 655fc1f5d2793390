"""Apache's four sample deployments, with nodes killed under load."""

from collections import Counter

from .checks import await_copy, becomes, eventually, expect, expect_equal, expect_equal_logs, soon
from .ledger import QUEUES
from .stage import Stage


def single_master(stage: Stage) -> str:
    name_server = stage.deployment.add_name_server(stage.server)
    master = stage.add(stage.server, "broker-a", "ASYNC_MASTER")
    with stage.start() as traffic:
        traffic.start()
        for victim in (master, name_server, master):
            traffic.await_acknowledgements(master)
            victim.kill()
            victim.start()
        traffic.await_acknowledgements(master)
        return traffic.settle(master)


def several_masters(stage: Stage) -> str:
    name_servers = [stage.deployment.add_name_server(stage.server) for _ in range(2)]
    first, second = (stage.add(stage.server, name, "ASYNC_MASTER") for name in ("broker-a", "broker-b"))
    with stage.start() as traffic:
        traffic.order("send")
        traffic.await_acknowledgements(first, 300)
        shares = Counter(answer.place[:2] for answer in traffic.ledger().acknowledged())
        expect_equal("the queues that took messages", 2 * QUEUES, len(shares))
        expect(min(shares.values()) >= 0.8 * max(shares.values()), f"the load is spread evenly: {shares}")

        # Nobody has consumed yet, so all that the first master took goes down with it.
        first.kill()
        name_servers[0].kill()
        traffic.await_acknowledgements(second)
        # Apache 5.5's consumer fails to start if it picks the name server that is down.
        eventually(lambda: traffic.order("join"))
        of_second = [answer for answer in traffic.ledger().acknowledged() if answer.by == second.address]
        eventually(lambda: traffic.ledger().check_delivered(of_second))

        first.start()
        traffic.await_acknowledgements(first)
        return traffic.settle(first, second)


def asynchronous_slaves(stage: Stage) -> str:
    (master, slave), (other_master, other_slave) = stage.add_two_pairs("ASYNC_MASTER")
    with stage.start() as traffic:
        traffic.start()
        traffic.await_acknowledgements(master)
        slave.kill()
        traffic.await_acknowledgements(master)
        slave.start()

        traffic.order("leave")
        traffic.await_acknowledgements(master)
        copied = traffic.ledger().acknowledged()
        await_copy(master, slave)
        soon(f"{slave} knows the topic", lambda: traffic.topic in slave.topics())
        master.kill()
        traffic.await_acknowledgements(other_master)
        traffic.order("join")
        eventually(lambda: traffic.ledger().check_delivered(copied))

        # With the consumer away, only the slave can tell the master how far the group has come.
        traffic.await_offsets(slave)
        traffic.order("leave")
        reached = traffic.offsets(slave)
        master.start()
        if stage.server.name == "sprocket":
            becomes(f"the group's offsets on {master}", reached, lambda: traffic.offsets(master))

        traffic.order("join")
        traffic.await_acknowledgements(master)
        summary = traffic.settle(master, other_master)
        expect_equal_logs(master, slave)
        expect_equal_logs(other_master, other_slave)
        return summary


def double_write(stage: Stage) -> str:
    (master, slave), (other_master, other_slave) = stage.add_two_pairs("SYNC_MASTER")
    with stage.start() as traffic:
        traffic.order("send")
        traffic.await_acknowledgements(master)
        slave.kill()
        traffic.expect_no_acknowledgement(master)
        slave.start()
        traffic.await_acknowledgements(master)
        soon(f"{slave} knows the topic", lambda: traffic.topic in slave.topics())

        # Nobody has consumed yet, and the master never returns.
        master.kill()
        traffic.await_acknowledgements(other_master)
        traffic.order("join")
        summary = traffic.settle(slave, other_master)
        expect_equal_logs(other_master, other_slave)
        return summary
