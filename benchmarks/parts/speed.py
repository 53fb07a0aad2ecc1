"""Measures how soon one result comes, and how many come in a second."""

import operator
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from wasmtime import wat2wasm

from benchmarks.baselines.base import Baseline
from benchmarks.bench import LOW, SLOTS, WAIT, Bench, succeeded
from benchmarks.measures import SETTLE, latencies
from benchmarks.rows import Bar, Broken, Row, at_least, ms, number, percentile
from goldcage import Action, Client

LATENCY = "Submit to result, median (ms)"
RATE = "Sustained jobs a second"
ROUNDS = 3
HELLO = """(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\\10\\00\\00\\00\\05")
  (data (i32.const 16) "hello")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"""
OTHERS = {"gvisor-docker": "gVisor through Docker", "bubblewrap": "bubblewrap", "wasm": "Wasm"}


def latency(bench: Bench) -> Iterator[Row]:
    with bench.serving() as rig:
        time.sleep(SETTLE)
        ours = one_at_a_time(rig.cage, _actions(bench, 100, 5))
    p50, p99 = percentile(ours, 50), percentile(ours, 99)
    medians = {
        baseline: _median_of(baseline, bench.programs(bench.size(15, 2)))
        for baseline in (bench.docker, bench.bare_runsc, bench.unsandboxed)
    }
    docker = medians[bench.docker]
    yield Row(
        "Submit to result, p50, a never-used gVisor sandbox",
        ms(p50),
        docker / p50,
        against="faster than Docker",
        must=at_least(10),
        aim=at_least(20),
        bar=Bar(LATENCY, "Goldcage, new sandbox", p50 * 1000, ours=True),
    )
    yield Row(
        "The same, p99",
        ms(p99),
        docker / p99,
        against="faster than Docker's p50",
        must=at_least(4),
        aim=at_least(10),
    )
    for driver, name in OTHERS.items():
        with bench.serving(driver) as rig:
            time.sleep(SETTLE)
            median = percentile(one_at_a_time(rig.cage, _actions(bench, 11, 2, driver)), 50)
        if driver == "wasm":
            measure, must = "Submit to result, p50, a small cached Wasm module", at_least(1)
            yield Row(measure, ms(median), p50 / median, against="faster than gVisor", must=must)
        else:
            yield Row(f"Submit to result, p50, {name}", ms(median))
    for baseline, median in medians.items():
        bar = Bar(LATENCY, baseline.name, median * 1000, ours=False)
        yield Row(f"Baseline p50: {baseline.name}", ms(median), bar=bar)


def throughput(bench: Bench) -> Iterator[Row]:
    """Measures jobs a second.

    A shared host's speed drifts, so ours and the baselines take turns, and are held by round.
    """
    docker, bare, plain = bench.docker, bench.bare_runsc, bench.unsandboxed
    rates: dict[object, list[float]] = defaultdict(list)

    def note(baseline: Baseline, full: int, quick: int) -> None:
        programs = bench.programs(bench.size(max(full, 8 * SLOTS), quick))
        rates[baseline].append(_rate_of(baseline, programs))

    def figure(name: object) -> float:
        return statistics.median(rates[name])

    def ratio(name: str, baseline: Baseline) -> float:
        return statistics.median(map(operator.truediv, rates[name], rates[baseline]))

    with bench.serving() as rig, bench.serving("bubblewrap") as low:
        for _ in range(bench.size(ROUNDS, 1)):
            time.sleep(SETTLE)
            note(bare, 82, 2 * SLOTS)
            rates["fresh"].append(sustained(rig.cage, _actions(bench, 82, 4 * SLOTS)))
            time.sleep(SETTLE)
            note(docker, 41, SLOTS)
            actions = _actions(bench, 820, 12 * SLOTS)
            rates["shared"].append(sustained(rig.cage, actions, share_kernel=True))
            time.sleep(SETTLE)
            note(plain, 328, 8 * SLOTS)
            actions = _actions(bench, 164, 3 * SLOTS, "bubblewrap")
            rates["bubblewrap"].append(sustained(low.cage, actions))
    yield Row(
        "Jobs/s, a new gVisor sandbox for each",
        number(figure("fresh")),
        ratio("fresh", docker),
        against="Docker's",
        must=at_least(2),
        bar=Bar(RATE, "Goldcage, new sandbox", figure("fresh"), ours=True),
    )
    yield Row(
        "The same, beside bare runsc",
        "",
        ratio("fresh", bare),
        against="bare runsc's",
        must=at_least(1.4),
        aim=at_least(2),
    )
    yield Row(
        "Jobs/s with `share_kernel`",
        number(figure("shared")),
        ratio("shared", docker),
        against="Docker's",
        must=at_least(12),
        aim=at_least(20),
        bar=Bar(RATE, "Goldcage, share_kernel", figure("shared"), ours=True),
    )
    yield Row(
        "The same, beside no sandbox",
        "",
        ratio("shared", plain),
        against="unsandboxed",
        must=at_least(0.5),
        aim=at_least(0.8),
    )
    yield Row(
        "Jobs/s, bubblewrap",
        number(figure("bubblewrap")),
        ratio("bubblewrap", plain),
        against="unsandboxed",
        must=at_least(0.5),
    )
    for driver, jobs in {"gvisor-docker": 41, "wasm": 328}.items():
        with bench.serving(driver) as rig:
            actions = _actions(bench, max(jobs, 8 * SLOTS), 3 * SLOTS, driver)
            succeeded(rig.cage.run(actions[0], WAIT))
            yield Row(f"Jobs/s, {OTHERS[driver]}", number(sustained(rig.cage, actions)))
    for baseline in (docker, bare, plain):
        bar = Bar(RATE, baseline.name, figure(baseline), ours=False)
        yield Row(f"Baseline jobs/s: {baseline.name}", number(figure(baseline)), bar=bar)


def one_at_a_time(cage: Client, actions: Sequence[Action]) -> list[float]:
    """Returns each action's seconds from submit to result."""
    return latencies([cage], actions)[0]


def sustained(
    cage: Client, actions: Sequence[Action], *, share_kernel: bool = False, warm: int = SLOTS
) -> float:
    """Returns jobs a second. `warm` sandboxes are waiting as it begins."""
    began = time.perf_counter()
    for result in cage.map(actions, WAIT, share_kernel=share_kernel):
        if succeeded(result).shared_kernel != share_kernel:
            raise Broken(f"a job's shared_kernel is not {share_kernel}; is there a policy?")
    # The sandboxes that were waiting had a head start, so their jobs earn nothing.
    head_start = 0 if share_kernel else warm
    return (len(actions) - head_start) / (time.perf_counter() - began)


def _actions(bench: Bench, full: int, quick: int, driver: str = "gvisor") -> list[Action]:
    count = bench.size(full, quick)
    if driver == "wasm":
        return [Action.wasm(bytes(wat2wasm(HELLO)))] * count
    profile = LOW if driver == "bubblewrap" else None
    return [Action.python(program, profile=profile) for program in bench.programs(count)]


def _median_of(baseline: Baseline, programs: Sequence[str]) -> float:
    baseline.run(programs[0])
    return percentile([baseline.run(program).seconds for program in programs], 50)


def _rate_of(baseline: Baseline, programs: Sequence[str]) -> float:
    baseline.run(programs[0])
    with ThreadPoolExecutor(SLOTS) as threads:
        began = time.perf_counter()
        list(threads.map(baseline.run, programs))
        return len(programs) / (time.perf_counter() - began)
