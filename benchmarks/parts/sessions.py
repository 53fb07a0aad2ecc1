"""Measures what a session's step costs, and what ten sessions hold."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import psutil

from benchmarks.bench import WAIT, Bench, Rig, succeeded
from benchmarks.measures import SETTLE, latencies, survey
from benchmarks.rows import Broken, Row, at_most, ms, number, percentile
from goldcage import Action, Client, Session

AT_ONCE = 10


def sessions(bench: Bench) -> Iterator[Row]:
    with bench.serving() as rig:
        with rig.cage.session(wait=WAIT) as session:
            time.sleep(SETTLE)
            kinds = {
                "Python": [Action.python(each) for each in bench.programs(bench.size(30, 3))],
                "shell": [Action.shell("echo hello")] * bench.size(30, 2),
            }
            medians = {kind: _medians((session, rig.cage), each) for kind, each in kinds.items()}
        for kind, (step, alone) in medians.items():
            yield Row(
                f"Submit to result, p50: a session's {kind} step, and a warm one-shot action",
                f"{ms(step)}, {ms(alone)}",
                step / alone,
                against="the one-shot's",
                must=at_most(1),
            )
        rate, peak = _together(rig, bench.programs(bench.size(82, 3)))
    gigabytes = peak / 1e9
    yield Row(
        f"{AT_ONCE} sessions at work at once: steps/s, and the whole fleet's peak memory",
        f"{number(rate)}, {number(gigabytes)} GB",
        gigabytes,
        unit=" GB",
        must=at_most(4),
    )


def _medians(runners: Sequence[Session | Client], actions: Sequence[Action]) -> list[float]:
    return [percentile(seconds, 50) for seconds in latencies(runners, actions)]


def _together(rig: Rig, programs: Sequence[str]) -> tuple[float, int]:
    """Steps a second over all the sessions, and the most bytes seen in use."""
    start = threading.Barrier(AT_ONCE)

    def work(session: Session) -> None:
        start.wait(WAIT)
        for program in programs:
            succeeded(session.run(Action.python(f"{program}\nsteps_done += 1"), WAIT))

    with ExitStack() as stack, ThreadPoolExecutor(AT_ONCE) as threads:
        held = [stack.enter_context(rig.cage.session(wait=WAIT)) for _ in range(AT_ONCE)]
        for session in held:
            succeeded(session.run(Action.python("steps_done = 0"), WAIT))
        began, peak = time.perf_counter(), 0
        working = [threads.submit(work, session) for session in held]
        while wait(working, 0.5).not_done:
            peak = max(peak, _memory(rig))
        seconds, peak = time.perf_counter() - began, max(peak, _memory(rig))
        for session, done in zip(held, working, strict=True):
            done.result()
            if session.run(Action.python("steps_done"), WAIT).value != str(len(programs)):
                raise Broken("a session lost its variables")
    return AT_ONCE * len(programs) / seconds, peak


def _memory(rig: Rig) -> int:
    """Sums the memory of this client, Redis, the worker, its watchdog and every sandbox."""
    size, sandboxes = survey(rig, lambda process: process.memory_info().rss)
    size += psutil.Process().memory_info().rss
    if len(sandboxes) < AT_ONCE:
        raise Broken(f"only {len(sandboxes)} sandboxes were found to measure")
    return int(size) + sum(sandbox.memory_bytes() for sandbox in sandboxes)
