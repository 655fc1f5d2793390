"""The command line of `bench/mend`."""

import argparse
import os
import random
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from comparison import load
from harness.deployment import Broker, Deployment
from harness.process import HarnessError
from harness.wire import Connection, split_records

from .broker import prepared, pull, queue_end, succeeded

_TOPIC = "yard0"
_FILE_SIZE = 1 << 30
_WITHIN_BODY = 200


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/mend", description="Times a pull that meets a damaged record.")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[500, 5000], help="of log; default: 500 5000")
    parser.add_argument("--records", type=int, default=50, help="damaged on each side at each size; default: 50")
    options = parser.parse_args()
    load.build_yardstick()
    with prepared() as (server, directory), Deployment(directory) as deployment:
        deployment.add_name_server(server)
        common = {"brokerName": "pair", "flushDiskType": "ASYNC_FLUSH", "scrubInterval": 0}
        master = deployment.add_broker(server, common | {"brokerRole": "ASYNC_MASTER"})
        slave = deployment.add_broker(server, common | {"brokerRole": "SLAVE", "brokerId": 1})
        deployment.start()
        for megabytes in sorted(options.megabytes):
            _fill(master, slave, megabytes * 10**6)
            for side, broker in {"master": master, "slave": slave}.items():
                mended = [_mend_one(broker) for _ in range(options.records)]
                seconds, read = [each[0] for each in mended], median(each[1] for each in mended)
                print(f"{master.log_end() / 1e9:.1f} GB, {side}: median {1000 * median(seconds):.1f} ms, ", end="")
                print(f"longest {1000 * max(seconds):.1f} ms, {read / 1e6:.1f} MB read", flush=True)
    return 0


def _fill(master: Broker, slave: Broker, log_bytes: int) -> None:
    while master.log_end() < log_bytes:
        load.run("send", master.port, [master.process.pid], conns=4, depth=64, warm=0, count=50_000)
    slave.process.wait_until("the slave to catch up", lambda: slave.log_end() == master.log_end(), seconds=600)
    # A repair syncs its file, which would otherwise write the load out.
    os.sync()


def _mend_one(broker: Broker) -> tuple[float, int]:
    """Flips a bit in any record. Returns how long the next pull of it took, and what the broker read meanwhile."""
    with closing(Connection(broker.port)) as connection:
        number = random.randrange(queue_end(connection, _TOPIC))
        record = next(split_records(succeeded(pull(connection, _TOPIC, number)).body))
        file_start, position = divmod(record["logOffset"] + _WITHIN_BODY, _FILE_SIZE)
        with (broker.store / "commitlog" / f"{file_start * _FILE_SIZE:020}").open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, position)[0] ^ 1]), position)

        repaired, read, began = int(broker.status()["repairedRecords"]), _bytes_read(broker), time.monotonic()
        reply = succeeded(pull(connection, _TOPIC, number))
        seconds, read = time.monotonic() - began, _bytes_read(broker) - read
    if next(split_records(reply.body)) != record or int(broker.status()["repairedRecords"]) != repaired + 1:
        raise HarnessError(f"message {number} was not repaired")
    return seconds, read


def _bytes_read(broker: Broker) -> int:
    """By system calls, whether from the page cache or not."""
    return int(Path(f"/proc/{broker.process.pid}/io").read_text().split()[1])
