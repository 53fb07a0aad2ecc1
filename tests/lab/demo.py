"""Sends a few high-risk jobs through Redis to a worker, and shows what became of them."""

import os
import sys
import tempfile
from pathlib import Path

from goldcage import Action, Client
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import SLOWNESS, WAIT

DICE = "import random; print(random.getrandbits(64))"
LOOK = "uname -sr; id; echo interfaces: $(ls /sys/class/net); ps -e -o comm= | wc -l"


def jobs(planted):
    """What to say, what to run, and how it should end."""
    yield "Look around", Action.shell(LOOK, risk="high"), "succeeded"
    yield "Draw a random number", Action.python(DICE, risk="high"), "succeeded"
    yield "Again, in a clone of the same template", Action.python(DICE, risk="high"), "succeeded"
    yield "Read a file of the host's", Action.command(["cat", str(planted)], risk="high"), "failed"
    hang = Action.shell("echo hanging; sleep 600", risk="high", timeout=max(1, SLOWNESS / 2))
    yield "Hang", hang, "timed_out"


def main():
    surprises = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder, "redis")) as redis,
        Fleet(redis.url, folder) as fleet,
        Client(redis.url) as cage,
    ):
        planted = Path(folder, "secret")
        planted.write_text("only the host has this\n")
        print("Starting `goldcage worker --risk high`: it boots a VM and takes its template.")
        fleet.start_worker("high", slots=1, warm=0)
        for title, action, expected in jobs(planted):
            print(f"\n{title}")
            result = cage.run(action, wait=WAIT)
            for line in (result.stdout_text + result.stderr_text).splitlines():
                print(f"  | {line}")
            times = f"start {result.timings.start:.2f} s, run {result.timings.run:.2f} s"
            emulated = " (emulated)" if os.environ.get("GOLDCAGE_LAB") else ""
            print(f"  {result.status} on {result.runtime}; {times}{emulated}")
            surprises += result.status != expected
    return f"{surprises} did not end as they should" if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
