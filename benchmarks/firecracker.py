"""Measures what a microVM costs in time and memory: `make bench-firecracker`."""

import argparse
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from unittest import mock

import psutil

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError, HostError
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.task import NullSink, Task
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.firecracker import Firecracker
from goldcage_workers.runtimes.firecracker.installation import Installation
from goldcage_workers.runtimes.firecracker.microvm import MicroVm

MIB = 1 << 20
EMULATED = bool(os.environ.get("GOLDCAGE_LAB"))


class Samples(defaultdict[str, list[float]]):
    """Measurements, by name."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[f"{name}, ms"].append((time.perf_counter() - began) * 1000)


def start(runtime: Firecracker, shape: Shape, *, cloned: bool) -> MicroVm:
    vm = runtime.start(shape)
    if not isinstance(vm, MicroVm) or (vm.origin == "template") != cloned:
        raise HostError("a VM fell back to a cold boot, so there is no restore to measure")
    return vm


def weigh(vm: MicroVm, samples: Samples) -> None:
    processes = map(psutil.Process, vm.enclosure.cgroup.pids())
    maps = next(p for p in processes if p.name() == "firecracker").memory_maps(grouped=False)
    # As upstream counts it: all that is resident but the guest's own memory.
    overhead = sum(m.rss for m in maps if not m.path.endswith("/memory"))
    samples["the VMM's own overhead, MiB"].append(overhead / MIB)
    private = sum(m.private_clean + m.private_dirty for m in maps)
    samples["private memory of an idle VM, MiB"].append(private / MIB)


def measure(settings: Settings, boots: int, vms: int) -> Samples:
    samples, shape = Samples(list), Shape(image=ImageStore(settings.home).get("base"))
    with mock.patch.dict(os.environ, GOLDCAGE_FIRECRACKER_MAX_SNAPSHOTS="0"):
        cold = Firecracker(settings)
    with closing(cold), closing(Firecracker(settings)) as warm, ExitStack() as idle:
        warm.check()
        # Untimed: these take the template and start each runtime's watchdog.
        start(warm, shape, cloned=True).destroy()
        start(cold, shape, cloned=False).destroy()
        for _ in range(boots):
            with samples.timing("cold boot, to the agent's greeting"):
                vm = start(cold, shape, cloned=False)
            vm.destroy()
        waiting = []
        for _ in range(vms):
            with samples.timing("restore, to the agent's greeting"):
                waiting.append(start(warm, shape, cloned=True))
            idle.callback(waiting[-1].destroy)
        for vm in waiting:
            weigh(vm, samples)
        for vm in waiting:
            with samples.timing("a first Python action in it"):
                outcome = exchange.run(vm, Task(kind="python", source=b"print(6 * 7)"), NullSink())
            if outcome.status != "succeeded":
                raise HostError(f"the action ended {outcome.status}")
            with samples.timing("destruction"):
                vm.destroy()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boots", type=int, choices=range(1, 101), metavar="N", default=3)
    parser.add_argument("--vms", type=int, choices=range(2, 1001), metavar="N", default=10)
    parser.add_argument("--json", action="store_true")
    options, settings = parser.parse_args(), Settings.load()
    samples = measure(settings, options.boots, options.vms)
    installed = Installation.load(settings.home)
    about = {"firecracker": installed.firecracker_version, "kernel": installed.kernel}
    if options.json:
        print(json.dumps(about | {"emulated": EMULATED, "samples": samples}))
        return
    where = "EMULATED: these times say nothing of real hardware" if EMULATED else "on this host"
    print(f"Firecracker {about['firecracker']}, {about['kernel']}, the default shape; {where}")
    print(f"{'':42}{'median':>10}{'worst':>10}{'runs':>6}")
    for name, values in samples.items():
        print(f"{name:42}{statistics.median(values):10.1f}{max(values):10.1f}{len(values):6}")
    boot, restore = (statistics.median(values) for values in list(samples.values())[:2])
    print(f"A restore is {boot / restore:.1f} times as fast as a cold boot.")


if __name__ == "__main__":
    try:
        main()
    except GoldcageError as error:
        sys.exit(str(error))
