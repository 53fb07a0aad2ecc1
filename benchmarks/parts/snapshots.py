"""Measures jobs from a snapshot, forks, and durable steps."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.baselines.processes import Unsandboxed
from benchmarks.bench import WAIT, Bench, succeeded
from benchmarks.measures import SETTLE, latencies
from benchmarks.rows import Broken, Row, at_least, at_most, mib, ms, percentile
from goldcage import Action, Client, Result, Session
from goldcage_workers.images.store import Image
from tests.workers.images import built

FORKS = 8
PAUSE = 1.0
"""Seconds between charts, in which the worker restores another copy and falls idle again."""
LOAD = "import pandas, matplotlib.pyplot"
READY = "pandas.__name__, matplotlib.pyplot.__name__"
SALES = built.EXAMPLES / "sales.csv"
# A figure that stayed open would be drawn a second time, for the result's `figures`.
CHART = f"""{(built.EXAMPLES / "draw.py").read_text()}
import matplotlib.pyplot
matplotlib.pyplot.close()
"""


def snapshots(bench: Bench) -> Iterator[Row]:
    image = built.charts()
    with bench.serving_built(processes=1) as cage:  # Each would have a pool to warm.
        yield from _charts(bench, cage, image)
        yield _forks(bench, cage)
    with bench.serving_built(warm=0) as cage:
        yield _durable_step(bench, cage)


def _charts(bench: Bench, cage: Client, image: Image) -> Iterator[Row]:
    def chart(**start: str) -> Action:
        files = {"sales.csv": SALES}
        action = Action.python(CHART, files=files, outputs=["sales.png"], timeout=WAIT)
        return action.model_copy(update=start)

    def timed(action: Action) -> float:
        time.sleep(PAUSE)
        began = time.perf_counter()
        result = cage.run(action, WAIT)
        seconds = time.perf_counter() - began
        if not _whole(result).files["sales.png"].startswith(b"\x89PNG"):
            raise Broken("a job drew no chart")
        return seconds

    scratch = bench.folder("scratch")
    shutil.copy(SALES, scratch)
    unsandboxed = Unsandboxed(image, scratch)
    with cage.session(image=image.name, wait=WAIT) as session:
        succeeded(session.run(chart(), WAIT))
        session.remove("sales.png")
        snapshot = session.snapshot()
    ours, plain = [], []
    # A snapshot is warmed from its second request, and matplotlib keeps a list of fonts.
    for _ in range(2 + bench.size(15, 1)):
        ours.append(timed(chart(snapshot=snapshot.id)))
        time.sleep(PAUSE)
        plain.append(unsandboxed.run(CHART).seconds)
    warm, outside = percentile(ours[2:], 50), percentile(plain[2:], 50)
    yield Row(
        "A chart with pandas and matplotlib, p50: from a warm snapshot, and with no sandbox",
        f"{ms(warm)}, {ms(outside)}",
        outside / warm,
        against="faster",
        must=at_least(4),
        aim=at_least(8),
    )
    fresh = [timed(chart(image=image.name)) for _ in range(2 + bench.size(5, 1))]
    yield Row(
        "The same with no copy waiting, and as a plain job; what the snapshot takes in the store",
        f"{ms(ours[1])}, {ms(percentile(fresh[2:], 50))}; {mib(snapshot.stored_bytes)}",
    )


def _forks(bench: Bench, cage: Client) -> Row:
    def prepared(_: object = None) -> Session:
        session = cage.session(image="charts", wait=WAIT)
        succeeded(session.run(Action.python(LOAD, timeout=WAIT), WAIT))
        return session

    def answer(session: Session) -> None:
        _whole(session.run(Action.python(READY), WAIT))

    def until_ready(make: Callable[[], Sequence[Session]]) -> float:
        time.sleep(SETTLE)
        began = time.perf_counter()
        list(threads.map(answer, sessions := make()))
        seconds = time.perf_counter() - began
        for session in sessions:
            session.close()
        return seconds

    forked, anew = [], []
    with ThreadPoolExecutor(FORKS) as threads:
        for _ in range(bench.size(3, 1)):
            # A new parent each time, so that every fork pays for a whole snapshot.
            with prepared() as parent:
                forked.append(until_ready(lambda: parent.fork(FORKS)))
            anew.append(until_ready(lambda: list(threads.map(prepared, range(FORKS)))))
    return Row(
        f"{FORKS} sessions with pandas and matplotlib loaded: forked, and prepared anew",
        f"{ms(statistics.median(forked))}, {ms(statistics.median(anew))}",
        statistics.median(slow / quick for slow, quick in zip(anew, forked, strict=True)),
        against="sooner",
        must=at_least(3),
    )


def _durable_step(bench: Bench, cage: Client) -> Row:
    count = "count = globals().get('count', 0) + 1; open('count', 'w').write(str(count))"
    with cage.session(durable=True, wait=WAIT) as session:
        both = latencies((session, cage), [Action.python(count)] * bench.size(30, 2))
    step, cold = (percentile(seconds, 50) for seconds in both)
    return Row(
        "Submit to result, p50: a small durable step, and the same as a job in a cold sandbox",
        f"{ms(step)}, {ms(cold)}",
        step / cold,
        against="the cold start",
        must=at_most(2),
    )


def _whole(result: Result) -> Result:
    if succeeded(result).variables_lost:
        raise Broken(f"a copy had only its snapshot's files: {result.error}")
    return result
