"""Prints the CPU time that Redis spends on a job, and on an idle worker. Run it as root."""

import tempfile
import time
from pathlib import Path

from goldcage import Action, Client
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer

JOBS, IDLE_SECONDS = 40, 4


def spent(redis, work):
    """Milliseconds of Redis's main thread, and seconds on the clock."""

    def used():
        info = redis.client.info("cpu")
        return 1000 * (info["used_cpu_sys_main_thread"] + info["used_cpu_user_main_thread"])

    before, began = used(), time.monotonic()
    work()
    return used() - before, time.monotonic() - began


def main(folder):
    with RedisServer(folder / "redis") as redis, Fleet(redis.url, folder) as fleet:
        for workers in (1, 4):
            while len(fleet.processes) < workers:
                fleet.start_worker(lease=90, warm=1)
            with Client(redis.url) as cage:
                cage.run(Action.shell("true"))
                idle = spent(redis, lambda: time.sleep(IDLE_SECONDS))[0] / IDLE_SECONDS
                cpu, took = spent(
                    redis, lambda: [cage.run(Action.shell("echo")) for _ in range(JOBS)]
                )
            print(f"{workers} up: {(cpu - idle * took) / JOBS:.2f} ms a job, {idle:.2f} ms/s idle")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
