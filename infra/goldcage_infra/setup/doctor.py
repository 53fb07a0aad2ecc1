"""Finds out what this host can serve, by trying, and how its fleet's Redis stands."""

import shutil
import time
from contextlib import closing
from dataclasses import dataclass, field

from goldcage_core.config.discovery import find_url
from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.whole_workers import whole_workers
from goldcage_core.policy import load_policy
from goldcage_infra.host import need_root, need_worker_extra
from goldcage_workers.images.store import ImageStore
from goldcage_workers.pools.probe import probe
from goldcage_workers.runtimes.host import cgroups
from goldcage_workers.runtimes.host.own_cgroup import own_cgroup
from goldcage_workers.runtimes.registry import DRIVERS, drivers_asked, runtime_named


@dataclass
class RiskFinding:
    """What trying one runtime showed."""

    risk: Risk
    runtime: str
    ok: bool = False
    seconds: float | None = None
    problem: str | None = None
    advice: list[str] = field(default_factory=list)


@dataclass
class RedisFinding:
    """What asking the fleet's Redis showed."""

    address: str | None = None
    """None if no fleet is configured or running, which is no fault."""
    ok: bool = True
    workers: int = 0
    problem: str | None = None
    advice: list[str] = field(default_factory=list)


def try_runtimes(settings: Settings, risk: Risk | None, runtime: str | None) -> list[RiskFinding]:
    """Tries `runtime`, or else each that a worker would use at `risk`, or at any."""
    return [
        _try_driver(DRIVERS[driver].risk, driver, settings)
        for driver in drivers_asked(risk, runtime)
    ]


def _try_driver(risk: Risk, driver: str, settings: Settings) -> RiskFinding:
    finding = RiskFinding(risk, driver)
    try:
        need_worker_extra("running sandboxes")
        need_root("running sandboxes")
        with closing(runtime_named(driver, settings)) as runtime:
            finding.advice = runtime.check() + _cgroup_advice() + pull_advice(risk, settings)
            image = runtime.usual_image(ImageStore(settings.home))
            began = time.monotonic()
            probe(runtime, image)
            finding.ok, finding.seconds = True, round(time.monotonic() - began, 3)
    except (GoldcageError, OSError) as error:
        finding.problem = str(error)
    return finding


def _cgroup_advice() -> list[str]:
    if cgroups.nested() or not own_cgroup().limited():
        return []
    return [
        "this cgroup's limits cannot hold sandboxes, as it lacks the memory, cpu or pids "
        "controller; run the worker in a unit with Delegate=yes"
    ]


def pull_advice(risk: Risk, settings: Settings) -> list[str]:
    """Says whether builds, which low risk never runs, lack the tool that the policy calls for."""
    if risk == Risk.LOW or shutil.which("skopeo") or not load_policy(settings.policy).registries:
        return []
    return ["builds cannot pull from the policy's registries without skopeo; install skopeo"]


def try_redis(settings: Settings) -> RedisFinding:
    finding = RedisFinding()
    try:
        if find_url(settings):
            with Ledger(settings) as ledger:
                finding.address = ledger.connection.address
                workers = whole_workers(ledger.admin.workers())
                finding.workers = sum(worker.state == "ready" for worker in workers)
                finding.advice = ledger.admin.warnings()
                finding.advice += [
                    f"worker {worker.id} takes no jobs: {worker.problem}"
                    for worker in workers
                    if worker.state == "broken"
                ]
    except GoldcageError as error:
        finding.ok, finding.problem = False, str(error)
    return finding
