"""Drills one runtime of this host, through a private Redis and a real worker."""

import os
from collections.abc import Iterator
from contextlib import chdir
from unittest.mock import patch

from goldcage import Client
from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_infra.drill import modules, processes
from goldcage_infra.drill.canaries import Canaries
from goldcage_infra.drill.judge import Verdict, run_drills
from goldcage_infra.embedded.fleet import Fleet
from goldcage_workers.runtimes.registry import DRIVERS

WAIT = 900


def drill(settings: Settings, driver: str) -> Iterator[Verdict]:
    """Runs every drill on one runtime. Raises `HostError` if the runtime does not work here."""
    risk, drills = DRIVERS[driver].risk, (modules if driver == "wasm" else processes).DRILLS
    if risk != Risk.LOW:
        drills = [*drills, *processes.AS_ROOT]
    with Canaries() as canaries:
        # The worker is handed all that a careless runtime could pass on: the variables, a
        # working directory beside the file, and a descriptor of that directory.
        variables = canaries.worker_environment() | {
            "GOLDCAGE_HOME": str(settings.home.absolute()),
            "GOLDCAGE_WORKER_RUNTIME": driver,
        }
        if config := os.environ.get("GOLDCAGE_CONFIG"):
            variables["GOLDCAGE_CONFIG"] = os.path.abspath(config)
        with (
            patch.dict(os.environ, variables),
            chdir(canaries.folder),
            Fleet(settings, durable=False, private=True) as fleet,
        ):
            for problem in fleet.start_workers([risk], pass_fds=[canaries.descriptor]).values():
                raise HostError(problem)
            with Client(fleet.url, tenant="drill") as cage:
                yield from run_drills(drills, lambda each: cage.run(each, WAIT), risk, canaries)
