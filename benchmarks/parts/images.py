"""Measures users' images against the base, and how soon a new host runs a pushed one."""

import hashlib
import operator
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest.mock import patch

from benchmarks.bench import SLOTS, WAIT, Bench, succeeded
from benchmarks.parts.speed import sustained
from benchmarks.rows import Row, at_least, at_most, mib, ms, number
from goldcage import Action, Client
from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import ObjectStore, open_store
from goldcage_workers.images.pushed import push
from goldcage_workers.images.store import BASE, Image, ImageStore
from tests.support import cache
from tests.workers.images import built

ROUNDS = 3
WALK = """
import os, time
count, began = 0, time.perf_counter()
for folder, folders, files in os.walk("/usr"):
    for name in folders + files:
        os.lstat(f"{folder}/{name}")
        count += 1
print((time.perf_counter() - began) / count)
"""
_OTHER_PYTHON = "/opt/python"
_LEFT_OUT = ("site-packages", "test", "idlelib", "config-3*", "*.a", "*.opt-?.pyc")


def against_base(bench: Bench) -> Iterator[Row]:
    """The images take turns, and are held to the base by round."""
    images = {built.charts().name: "an image with pandas"}
    if other := _with_other_python():
        images[other.name] = "one with a Python of its own"
    walks, fresh, shared = (defaultdict[str, list[float]](list) for _ in range(3))
    names = [BASE, *images]
    with bench.serving_built(warm=0) as cage:  # A pool would favour the default image.
        for name in names:  # Its first use packs it.
            succeeded(cage.run(Action.python("", image=name), WAIT))
        for _ in range(bench.size(5, 1)):
            for name in names:
                walks[name].append(statistics.median(_walk(cage, name) for _ in range(3)))
                jobs = _jobs(name, bench.size(8 * SLOTS, 2 * SLOTS))
                fresh[name].append(sustained(cage, jobs, warm=0))
                jobs = _jobs(name, bench.size(40 * SLOTS, 4 * SLOTS))
                shared[name].append(sustained(cage, jobs, share_kernel=True))
            names.reverse()

    for name, words in images.items():
        ours, base = (statistics.median(walks[each]) * 1e6 for each in (name, BASE))
        yield Row(
            f"A walk's time for each file: {words}, and `base`",
            f"{number(ours)} µs, {number(base)} µs",
            _ratio(walks[name], walks[BASE]),
            against="`base`'s",
            must=at_most(1.2),
            aim=at_most(1),
        )
        for how, rates in (("in new sandboxes", fresh), ("with `share_kernel`", shared)):
            yield Row(
                f"Jobs/s {how}: {words}, and `base`",
                ", ".join(number(statistics.median(rates[each])) for each in (name, BASE)),
                _ratio(rates[name], rates[BASE]),
                against="`base`'s",
                must=at_least(0.9),
                aim=at_least(1),
            )


def first_job(bench: Bench) -> Iterator[Row]:
    """Each round has a new home, whose worker has run a job on `base` alone."""
    image, firsts, seconds, copies = built.charts(), [], [], []
    with patch.dict(os.environ, GOLDCAGE_STORE=str(bench.folder("store"))):
        objects = open_store(Settings.load())
        assert objects
        push(objects, image)
        for _ in range(bench.size(ROUNDS, 1)):
            home = bench.folder("home")
            built.adopt(home, bench.image)
            (home / "bin").symlink_to(Settings.load().home.absolute() / "bin")
            with bench.rig() as rig:
                env = {"GOLDCAGE_HOME": str(home)}
                rig.fleet.start_worker(slots=SLOTS, warm=0, runtime="gvisor", env=env)
                _timed(rig.cage, BASE)
                copies.append(_copy(objects, home / "copy"))
                firsts.append(_timed(rig.cage, image.name))
                seconds.append(_timed(rig.cage, image.name))
            stored = (home / "copy").stat().st_size
            whole = sum(each.stat().st_size for each in home.glob("images/pulled/*/*.erofs"))
            shutil.rmtree(home)
    yield Row(
        "A new host's first job on a pushed image with pandas, and a plain copy of its stored file",
        f"{ms(statistics.median(firsts))}, {ms(statistics.median(copies))}",
        _ratio(firsts, copies),
        against="the copy",
    )
    pull = statistics.median(map(operator.sub, firsts, seconds))
    yield Row(
        "Of that, the pull; the image's size in the store and on the host",
        f"{ms(pull)}; {mib(stored)}, {mib(whole)}",
    )


def _jobs(image: str, count: int) -> list[Action]:
    return [Action.python("print(1)", image=image)] * count


def _walk(cage: Client, image: str) -> float:
    """Of one Python on every image, so that only the files differ."""
    action = Action.command(["/usr/bin/python3", "-c", WALK], image=image, timeout=WAIT)
    return float(succeeded(cage.run(action, WAIT)).stdout)


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(map(operator.truediv, ours, theirs))


def _timed(cage: Client, image: str) -> float:
    began = time.perf_counter()
    succeeded(cage.run(Action.python("print(1)", image=image), WAIT))
    return time.perf_counter() - began


def _copy(objects: ObjectStore, path: Path) -> float:
    ((key, _),) = objects.list("images/archives/")
    began = time.perf_counter()
    with path.open("wb") as file:
        file.writelines(objects.get(key))
        file.flush()
        os.fsync(file.fileno())
    return time.perf_counter() - began


def _with_other_python() -> Image | None:
    """The base with the Python that runs the benchmark, unless that is the system's too."""
    if (prefix := Path(sys.base_prefix)) == Path("/usr"):
        return None
    name, store, base = "other-python", ImageStore(built.CACHE), built.base()
    env = dict(base.env)
    env |= {"PATH": f"{_OTHER_PYTHON}/bin:{env['PATH']}", "LD_LIBRARY_PATH": f"{_OTHER_PYTHON}/lib"}
    key = hashlib.sha256(repr((base.digest, env, sys.version, _LEFT_OUT)).encode()).hexdigest()
    with cache.filling(built.CACHE):
        if image := store.reuse(name, key):
            return image
        with store.staging() as folder:
            subprocess.run(["cp", "--archive", base.rootfs, root := folder / "root"], check=True)
            left_out = shutil.ignore_patterns(*_LEFT_OUT)
            shutil.copytree(prefix, f"{root}{_OTHER_PYTHON}", symlinks=True, ignore=left_out)
            return store.install(name, root, env, origin={"key": key})
