"""A fleet for sessions at one risk, and ways to see from the host what became of them.

GOLDCAGE_TEST_RISKS chooses the risks, as for the conformance suite. High needs KVM, or the lab.
"""

import os
from contextlib import contextmanager
from unittest.mock import patch

from goldcage import Action, Client
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.core.audit.support import entries
from tests.support.doors import Door
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.support.remains import remains
from tests.support.waiting import WAIT, until

_ASKED = (os.environ.get("GOLDCAGE_TEST_RISKS") or "low medium").replace(",", " ").split()
RISKS = [risk for risk in ("low", "medium", "high") if risk in _ASKED]
RUNTIMES = {"low": "bubblewrap", "medium": "gvisor", "high": "firecracker"}
POLICY = '[profiles.low]\nmin_risk = "low"\n'
FOREVER = 10 * WAIT


def python(code, **options):
    return Action.python(code, **{"timeout": WAIT} | options)


def shell(script, **options):
    return Action.shell(script, **{"timeout": WAIT} | options)


def ran(session, action):
    """The result of a step that must succeed."""
    result = session.run(action, WAIT)
    assert result.status == "succeeded", (result.error, result.stderr)
    return result


def started(session, code="import time; time.sleep(9999)"):
    """A Python step that is seen to be running."""
    # In one write, so that a step which is stopped once it is seen has printed the whole line.
    job = session.submit(python(f"print('began\\n', end='')\n{code}", timeout=FOREVER))
    logs = job.logs(follow=True)
    assert next(logs).data.startswith(b"began")
    logs.close()
    return job


class Rig:
    def __init__(self, risk, folder, fleet, door, ledger, redis):
        self.risk, self.folder, self.fleet = risk, folder, fleet
        self.door, self.ledger, self.redis = door, ledger, redis
        self.cage = self.client()
        self.terms = {"risk": risk, "profile": "low" if risk == "low" else None}
        self.policy = folder / "workers.toml"
        """The workers' own copy."""
        self.workers = []

    def client(self, kind=Client, tenant="default"):
        with patch.dict(os.environ, GOLDCAGE_POLICY=str(self.folder / "producers.toml")):
            return kind(**self.door.way(tenant))

    def worker(self, env=None, **settings):
        own = {
            "GOLDCAGE_POLICY": self.policy,
            "GOLDCAGE_AUDIT_SPOOL": self.folder / "audit/spool",
            "GOLDCAGE_AUDIT_ARCHIVE": self.folder / "audit/archive",
        }
        usual = {"slots": 1, "warm": 0, "lease": 600, "runtime": RUNTIMES[self.risk]}
        worker = self.fleet.start_worker(self.risk, env=own | (env or {}), **usual | settings)
        self.workers.append(worker)
        return worker

    def session(self, **options):
        return self.cage.session(**self.terms | {"wait": WAIT, "idle": FOREVER} | options)

    def sandboxes(self):
        """Of every session so far, by its id."""
        opened = (each for worker in self.workers for each in worker.events("session opened"))
        return {each["session"]: each["sandbox"] for each in opened}

    def sandbox(self, session):
        return until(lambda: self.sandboxes().get(session.id), "its worker to name the sandbox")

    def alive(self, session):
        return bool(Cgroup(self.sandbox(session)).pids())

    def gone(self, session):
        until(lambda: not remains(self.sandbox(session)), "the session's sandbox to be removed")

    def audit(self, session):
        """Its entries, once its end is among them."""

        def ended():
            return any(
                each["session"] == session.id
                for worker in self.workers
                for each in worker.events("session ended")
            )

        until(ended, "its worker to finish with the session")
        return [each for each in entries(self.folder) if each.get("session") == session.id]


@contextmanager
def rigged(risk, folder, policy="", transport="redis"):
    """Fails if any session, however it ended, left anything on the host."""
    for name in ("producers.toml", "workers.toml"):
        (folder / name).write_text(POLICY + policy)
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
        Door(redis.url, transport) as door,
        Ledger(Settings.load(redis_url=redis.url)) as ledger,
    ):
        rig = Rig(risk, folder, fleet, door, ledger, redis)
        with rig.cage:
            yield rig
    until(lambda: not any(map(remains, rig.sandboxes().values())), "every sandbox to be removed")
