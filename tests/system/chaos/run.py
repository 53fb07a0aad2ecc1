"""One run: start the fleet, send the jobs through the faults, let it settle, gather evidence."""

import glob
import json
import os
import re
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from unittest import mock

from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.paging import every
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.usage import summed
from tests.support.waiting import until
from tests.system.chaos.counters import Counters
from tests.system.chaos.evidence import EndedSession, Evidence
from tests.system.chaos.havoc import WARM, Havoc
from tests.system.chaos.outside import Outside
from tests.system.chaos.producers import PATIENCE, Producers
from tests.system.faults.support import audited
from tests.system.faults.witness import Witness

PAUSE = 6
"""Seconds between faults. In a short run they come sooner, so that each kind has its turn."""
STEPS_APART = 25
"""Durable steps for each fault, once all jobs are sent."""

_RECORD = re.compile(rb"\nSET\r\n\$\d+\r\ngoldcage:job:[0-9a-f]{24}\r\n\$\d+\r\n(.*)\r\n")
# What an idle ledger holds of finished jobs until their `keep` ends.
_KEPT = re.compile(
    r"goldcage:(job:\w+(:in|:out|:log)?|session:\w+|(index|key|gone|history|spare):.*"
    r"|(usage|audit|holds):.*|snapshot:\w+(:refs)?|snapshot-(refs|ends|names:)"
    r"|expiry|totals|latency|sequence|queues|images|pulse|spare|sweep|(archiving|wider):.+"
    r"|session-timers|signing|outbox-totals|holders|store-room|charges|charge-ends|reserved)"
)


def run(folder, jobs, steps, seed, say=lambda text: None):
    with ExitStack() as stack:
        witness = stack.enter_context(Witness())
        outside = stack.enter_context(Outside(seed))
        (witness.home / "policy.toml").write_text(outside.policy)
        (store := folder / "store").mkdir()
        stack.enter_context(mock.patch.dict(os.environ, witness.env, GOLDCAGE_STORE=str(store)))
        # Never rewritten, the append-only file is Redis's own account of every write.
        redis = RedisServer(folder / "redis", "--auto-aof-rewrite-percentage", 0)
        stack.enter_context(redis)
        proxies = stack.enter_context(ExitStack())
        fleet = stack.enter_context(Fleet(redis.url, folder / "fleet"))
        havoc = Havoc(redis, store, fleet, proxies, seed)
        producers = Producers(havoc.callers.url, outside, jobs, seed)
        stack.enter_context(closing(producers))
        counters = stack.enter_context(closing(Counters(havoc.callers.url, steps, seed)))

        _calm(havoc)
        counters.start()
        started = time.monotonic()
        producers.start()
        _storm(havoc, producers, counters, say)
        seconds = time.monotonic() - started
        _calm(havoc)
        counters.finish()

        again = producers.read_again()
        _lasting(lambda: redis.client.exists("goldcage:outbox"))
        leaks = _lasting(lambda: _surplus_sandboxes(witness, havoc))
        for post in havoc.workers:
            post.process.stop()
        leaks += _lasting(witness.remains) + _lasting(lambda: _stray_keys(redis))
        leaks += _stray_folders(store, redis)
        return Evidence(
            seconds=seconds,
            faults={**havoc.done, "replies dropped": sum(each.dropped for each in havoc.proxies)},
            harms=havoc.harms,
            orders=producers.orders,
            sessions=_sessions(redis, producers.sessions),
            durable=counters.sessions,
            requests=_grouped(outside.requests()),
            audit=_grouped((each["job_id"], each) for each in audited(fleet) if "job_id" in each),
            webhooks=_grouped(outside.accepted),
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
            **_usage(redis),
        )


def _storm(havoc, producers, counters, say):
    jobs, kinds = len(producers.orders), len(havoc.faults)
    struck = said = time.monotonic()
    while producers.busy or counters.busy or havoc.done.total() < kinds:
        assert time.monotonic() < struck + 2 * PATIENCE, "the fleet does not come back"
        time.sleep(0.05)
        havoc.tend()
        now = time.monotonic()
        counters.allow((havoc.done.total() + 1) / (kinds + 1))
        owed = len(producers.sent) * (kinds + 2) // jobs if producers.busy else kinds
        behind = havoc.done.total() < min(kinds, owed)
        # After the last job is sent, the fleet must finish unaided by further restarts.
        unsent = len(producers.sent) < jobs
        counted = counters.busy and counters.acknowledged > STEPS_APART * havoc.done.total()
        due = now > struck + PAUSE and (unsent or counted)
        if (behind or due) and havoc.strike():
            struck = now
        if now > said + 30:
            said = now
            say(
                f"{len(producers.answers):,} of {jobs:,} results, "
                f"{counters.acknowledged:,} durable steps, {havoc.done.total()} faults"
            )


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


def _usage(redis):
    with Ledger(Settings.load(redis_url=redis.url)) as ledger:
        jobs = [ledger.results.standing(each.id).job for each in ledger.admin.jobs()]
        parts = [
            *({"stored_bytes": job.input_bytes} for job in jobs),
            *(attempt.usage for job in jobs for attempt in job.history()),
            *(session.usage for session in every(ledger.sessions.page)),
        ]
        return {"counted": summed(ledger.usage.report().total), "used": summed(*parts)}


def _stray_keys(redis):
    keys = (key.decode() for key in redis.client.scan_iter(count=1000))
    # An ended session is charged for as long as its record is kept. An input that a fault cut off
    # is, until that lapses.
    charges = (name.decode() for name in redis.client.hkeys("goldcage:charges"))
    parts, strays = _snapshots(redis)
    charges = (name for name in charges if name.removeprefix("snapshot:") not in parts)
    strays += [f"charge {name}" for name in charges if not name.startswith(("session:", "in:"))]
    return strays + [f"key {key}" for key in keys if not _KEPT.fullmatch(key)]


def _snapshots(redis):
    """All that snapshots refer to, and those that should be gone with their sessions.

    Disks stay for a time, and so does a save that a fault cut off.
    """
    parts, strays = set(), []
    for name in map(bytes.decode, redis.client.zrange("goldcage:snapshot-ends", 0, -1)):
        record = json.loads(redis.client.get(f"goldcage:snapshot:{name}"))
        parts |= {name, *map(bytes.decode, redis.client.smembers(f"goldcage:snapshot:{name}:refs"))}
        if record["tenant"] and not record.get("pending"):
            strays.append(f"snapshot {name}")
    return parts, strays


def _stray_folders(store, redis):
    """The store may hold the files of jobs that are kept, and those that the sweeper knows of."""
    known = {entry.decode()[:24] for entry in redis.client.zrange("goldcage:sweep", 0, -1)}
    known |= _snapshots(redis)[0]
    ids = (path.name for path in store.glob("v1/jobs/*") if path.name not in known)
    return [f"stored {name}" for name in ids if not redis.client.exists(f"goldcage:job:{name}")]


def _sessions(redis, ids):
    with Ledger(Settings.load(redis_url=redis.url)) as ledger:
        return [
            EndedSession(
                id=each.id,
                state=each.state,
                worker=each.worker,
                opened=each.opened / 1000,
                ended=each.ended / 1000,
            )
            for each in map(ledger.sessions.get, ids)
        ]


def _writes(redis):
    journal = b"".join(path.read_bytes() for path in sorted(redis.folder.glob("*/*.incr.aof")))
    records = map(json.loads, _RECORD.findall(journal))
    return _grouped(
        (record["labels"]["name"], (record["id"], record["state"], record.get("finished")))
        for record in records
        if record.get("op") != "open"
    )


def _grouped(pairs):
    groups = defaultdict(list)
    for name, value in pairs:
        groups[name].append(value)
    return dict(groups)
