"""What the parts of one run share: a folder, the programs, fleets and baselines."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

from human_eval.data import read_problems

from benchmarks.baselines.containers import Containers
from benchmarks.baselines.processes import BareRunsc, Unsandboxed
from benchmarks.rows import Broken
from goldcage import Client, Result
from goldcage_core.config.settings import Settings
from goldcage_workers.images.store import Image, ImageStore
from goldcage_workers.runtimes.gvisor import runsc
from goldcage_workers.runtimes.registry import DRIVERS
from tests.support.dockerd import Dockerd
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.workers.images import built

CORES = len(os.sched_getaffinity(0))
SLOTS = 2 * CORES
"""Jobs at once, for Goldcage and every baseline. It is a worker's default."""
FSYNC = "everysec"
WAIT = 120
LOW = "low"


@dataclass(frozen=True)
class Rig:
    """A Redis of its own, the processes on it, and a client."""

    redis: RedisServer
    fleet: Fleet
    cage: Client


class Bench:
    """The state of one run of the benchmarks, which makes its fleets and baselines on demand."""

    def __init__(self, folder: Path, stack: ExitStack, *, quick: bool) -> None:
        self.quick = quick
        self._folder, self._stack = folder, stack

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._folder))

    def programs(self, count: int) -> list[str]:
        """Returns `count` of HumanEval's reference solutions, with their tests.

        They are evenly spaced, or all are repeated.
        """
        every = self._humaneval
        if count >= len(every):
            return [every[index % len(every)] for index in range(count)]
        return [every[index * len(every) // count] for index in range(count)]

    @contextmanager
    def rig(self, fsync: str = FSYNC) -> Iterator[Rig]:
        folder = self.folder("fleet")
        with (
            RedisServer(folder / "redis", "--appendfsync", fsync) as redis,
            Fleet(redis.url, folder) as fleet,
            Client(redis.url) as cage,
        ):
            yield Rig(redis, fleet, cage)

    @contextmanager
    def serving(self, driver: str = "gvisor") -> Iterator[Rig]:
        """Starts a rig with one `goldcage worker`, whose policy allows the profile `low`."""
        policy = self.folder("policy") / "policy.toml"
        policy.write_text(f'[profiles.{LOW}]\nmin_risk = "low"\n')
        env = self.env | (self.dockerd.env if driver == "gvisor-docker" else {})
        with patch.dict(os.environ, GOLDCAGE_POLICY=str(policy)), self.rig() as rig:
            risk = DRIVERS[driver].risk
            rig.fleet.start_worker(risk, slots=SLOTS, warm=SLOTS, runtime=driver, env=env)
            yield rig

    @contextmanager
    def serving_built(self, *, warm: int = SLOTS, **settings: int) -> Iterator[Client]:
        """Starts a worker that has a folder store, and the images that the tests keep."""
        home = self.folder("home")
        (home / "images").symlink_to(built.CACHE / "images")
        (home / "bin").symlink_to(Settings.load().home.absolute() / "bin")
        with patch.dict(os.environ, GOLDCAGE_STORE=str(self.folder("store"))), self.rig() as rig:
            env = {"GOLDCAGE_HOME": str(home)}
            rig.fleet.start_worker(slots=SLOTS, warm=warm, runtime="gvisor", env=env, **settings)
            yield rig.cage

    @cached_property
    def image(self) -> Image:
        return ImageStore(Settings.load().home).get("base")

    @cached_property
    def runsc(self) -> runsc.Runsc:
        return runsc.find(Settings.load().home)

    @cached_property
    def unsandboxed(self) -> Unsandboxed:
        return Unsandboxed(self.image)

    @cached_property
    def bare_runsc(self) -> BareRunsc:
        return BareRunsc(self.image, self.runsc, self.folder("runsc"))

    @cached_property
    def docker(self) -> Containers:
        return Containers(self.dockerd, self.image)

    @cached_property
    def env(self) -> dict[str, str]:
        """The variables that give workers a home of their own, with the host's images.

        The host's audit log stays as it was.
        """
        real, home = Settings.load().home.absolute(), self.folder("home")
        for name in ("bin", "images"):
            (home / name).symlink_to(real / name)
        return {"GOLDCAGE_HOME": str(home)}

    @cached_property
    def dockerd(self) -> Dockerd:
        return self._stack.enter_context(Dockerd())

    @cached_property
    def _humaneval(self) -> list[str]:
        return [
            "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n".format_map(problem)
            for problem in read_problems().values()
        ]


def succeeded(result: Result) -> Result:
    if result.status != "succeeded":
        why = result.error or result.stderr_text.strip()[-300:]
        raise Broken(f"a measured job ended {result.status}: {why}")
    if len(result.attempts) != 1:
        raise Broken(f"a measured job needed another attempt: {result.attempts[0].error}")
    return result
