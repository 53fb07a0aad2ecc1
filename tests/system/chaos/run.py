"""One run: start the fleet, send the jobs through the faults, let it settle, gather evidence."""

import glob
import json
import os
import re
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from unittest import mock

from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from tests.system.chaos.evidence import Evidence
from tests.system.chaos.havoc import WARM, Havoc
from tests.system.chaos.producers import PATIENCE, Producers
from tests.system.faults.witness import Witness

PAUSE = 6
"""Seconds between faults. In a short run they come sooner, so that each kind has its turn."""

_RECORD = re.compile(rb"\nSET\r\n\$\d+\r\ngoldcage:job:[0-9a-f]{24}\r\n\$\d+\r\n(.*)\r\n")
# What an idle ledger holds of finished jobs until their `keep` ends.
_KEPT = re.compile(
    r"goldcage:(job:\w+(:in|:out|:log)?|(index|key|gone|history):.*"
    r"|expiry|totals|latency|sequence|queues|images)"
)


def run(folder, jobs, seed, say=lambda text: None):
    with ExitStack() as stack:
        witness = stack.enter_context(Witness())
        stack.enter_context(mock.patch.dict(os.environ, witness.env))
        # Never rewritten, the append-only file is Redis's own account of every write.
        redis = RedisServer(folder / "redis", "--auto-aof-rewrite-percentage", 0)
        stack.enter_context(redis)
        proxies = stack.enter_context(ExitStack())
        fleet = stack.enter_context(Fleet(redis.url, folder / "fleet"))
        havoc = Havoc(redis, fleet, proxies, seed)
        producers = stack.enter_context(closing(Producers(havoc.callers.url, jobs, seed)))

        _calm(havoc)
        started = time.monotonic()
        producers.start()
        _storm(havoc, producers, say)
        seconds = time.monotonic() - started
        _calm(havoc)

        again = producers.read_again()
        leaks = _lasting(lambda: _surplus_sandboxes(witness, havoc))
        for post in havoc.workers:
            post.process.stop()
        leaks += _lasting(witness.remains) + _lasting(lambda: _stray_keys(redis))
        return Evidence(
            seconds=seconds,
            faults={**havoc.done, "replies dropped": sum(each.dropped for each in havoc.proxies)},
            orders=producers.orders,
            answers=producers.answers,
            answers_again=again,
            errors=producers.errors,
            runs=_grouped((each.name, each.id) for each in witness.runs()),
            writes=_writes(redis),
            finishes=_grouped(
                (line["job_id"], line["state"])
                for process in fleet.processes
                for line in process.events("attempt ended")
            ),
            crashes=[
                str(process.log_path) for process in fleet.processes if "Traceback" in process.log
            ],
            leaks=leaks,
        )


def _storm(havoc, producers, say):
    jobs, kinds = len(producers.orders), len(havoc.faults)
    struck = said = time.monotonic()
    while producers.busy or havoc.done.total() < kinds:
        assert time.monotonic() < struck + 2 * PATIENCE, "the fleet does not come back"
        time.sleep(0.05)
        havoc.tend()
        now = time.monotonic()
        owed = len(producers.sent) * (kinds + 2) // jobs if producers.busy else kinds
        behind = havoc.done.total() < min(kinds, owed)
        # After the last job is sent, the fleet must finish unaided by further restarts.
        due = now > struck + PAUSE and len(producers.sent) < jobs
        if (behind or due) and havoc.strike():
            struck = now
        if now > said + 30:
            said = now
            say(f"{len(producers.answers):,} of {jobs:,} results, {havoc.done.total()} faults")


def _calm(havoc):
    until(lambda: havoc.tend() or havoc.calm, "the fleet to be whole")


def _lasting(find):
    """What `find` still gives after time to clean up."""
    with suppress(AssertionError):
        until(lambda: not find())
        return []
    return find()


def _surplus_sandboxes(witness, havoc):
    """Looked for while the workers live, since they remove everything as they end."""
    # Unlike `Path.glob`, this passes over a folder that goes while it looks.
    enclosures = glob.glob("run/*/*/" + "[0-9a-f]" * 12, root_dir=witness.home)
    return [f"sandbox {path}" for path in enclosures[WARM * len(havoc.workers) :]]


def _stray_keys(redis):
    keys = (key.decode() for key in redis.client.scan_iter(count=1000))
    return [f"key {key}" for key in keys if not _KEPT.fullmatch(key)]


def _writes(redis):
    journal = b"".join(path.read_bytes() for path in sorted(redis.folder.glob("*/*.incr.aof")))
    records = map(json.loads, _RECORD.findall(journal))
    return _grouped(
        (record["labels"]["name"], (record["id"], record["state"], record.get("finished")))
        for record in records
    )


def _grouped(pairs):
    groups = defaultdict(list)
    for name, value in pairs:
        groups[name].append(value)
    return dict(groups)
