"""Measures real work on a user's image, beside Docker with gVisor and beside no sandbox."""

import operator
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.baselines.base import SHELL, Ran
from benchmarks.baselines.containers import Containers
from benchmarks.baselines.processes import Unsandboxed
from benchmarks.bench import WAIT, Bench, succeeded
from benchmarks.measures import PAUSE
from benchmarks.rows import Broken, Row, at_most, ms
from benchmarks.workloads import WORKLOADS, Workload
from benchmarks.workloads.image import image
from goldcage import Action, Client

_TIMED = 'set -e; cd "$(mktemp -d)"; began=$EPOCHREALTIME\n{}\necho; echo $began $EPOCHREALTIME'


class Times(NamedTuple):
    """The seconds that one run took."""

    whole: float
    """From asking for it until its result was in hand."""
    inside: float
    """Of the script alone, by its own clock."""


def workloads(bench: Bench) -> Iterator[Row]:
    ours = image()
    docker = partial(Containers(bench.dockerd, ours).run, interpreter=SHELL)
    plain = partial(Unsandboxed(ours, bench.folder("scratch")).run, interpreter=SHELL)
    with bench.serving_built(processes=1) as cage:  # Each would have a pool to warm.
        runners = partial(_job, cage, ours.name), docker, plain
        for runner in (*runners, runners[0]):  # A shape is warmed from its second request.
            runner("true")
        for workload in WORKLOADS:
            rounds = [[timed(run, workload) for run in runners] for _ in range(bench.size(5, 1))]
            yield from _rows(workload.name, *zip(*rounds, strict=True))


def timed(run: Callable[[str], Ran], workload: Workload) -> Times:
    time.sleep(PAUSE)
    ran = run(_TIMED.format(workload.script))
    *said, clock = ran.stdout.decode().splitlines()
    if not any(workload.proof in line for line in said):
        raise Broken(f"{workload.name} did not print {workload.proof!r}")
    began, ended = map(float, clock.split())
    return Times(ran.seconds, ended - began)


def _job(cage: Client, image_name: str, script: str) -> Ran:
    began = time.perf_counter()
    result = cage.run(Action.shell(script, image=image_name, timeout=WAIT), WAIT)
    return Ran(time.perf_counter() - began, succeeded(result).stdout)


def _rows(name: str, *runners: Sequence[Times]) -> Iterator[Row]:
    whole = [[times.whole for times in runs] for runs in runners]
    inside = [[times.inside for times in runs] for runs in runners]
    yield Row(
        f"{name}: as a job, in Docker with gVisor, and with no sandbox",
        _medians(whole),
        _ratio(*whole[:2]),
        against="Docker's time",
        must=at_most(1),
        aim=at_most(0.7),
    )
    yield Row(
        "The same, without the start of the sandbox",
        _medians(inside),
        _ratio(*inside[:2]),
        against="Docker's time",
    )


def _medians(runners: Sequence[Sequence[float]]) -> str:
    return ", ".join(ms(statistics.median(seconds)) for seconds in runners)


def _ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(map(operator.truediv, ours, theirs))
