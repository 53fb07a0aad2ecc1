"""`python -m tests.lab`: runs the high-risk tests, the demo, the benchmark or any command.

`quick` is the part of `test` that `make test` runs.
All run directly if this host has Firecracker set up and a VM really boots, else in the lab.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError, HostError
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.firecracker.locks import locked
from tests.lab import machine, suites, system
from tests.support.cache import CACHE
from tests.support.paths import CHECKOUT

PYTEST = ("-m", "pytest", "-p", "no:cacheprovider", "--timeout=900")


def say(text):
    print(f"lab: {text}", file=sys.stderr, flush=True)


def boots_here(settings):
    """/dev/kvm can open on a host where no kernel will ever boot, so only a boot counts."""
    from goldcage_workers.pools.probe import probe
    from goldcage_workers.runtimes.firecracker import Firecracker

    runtime = Firecracker(settings)
    try:
        runtime.check()
        probe(runtime, ImageStore(settings.home).get("base"))
    except GoldcageError as error:
        say(f"using the emulated host, as no VM boots on this one ({error})")
        return False
    finally:
        runtime.close()
    return True


def pytest_on(*arguments):
    return ["env", "GOLDCAGE_TEST_RISKS=high", sys.executable, *PYTEST, *arguments]


def command_for(job, arguments):
    if job == "run":
        return arguments
    if job == "quick":
        return pytest_on(*suites.QUICK, *arguments)
    if job == "test":
        chosen = any(Path(argument.partition("::")[0]).exists() for argument in arguments)
        return pytest_on(*(() if chosen else suites.WHOLE), *arguments)
    module = {"demo": "tests.lab.demo", "bench": "benchmarks.firecracker"}[job]
    return [sys.executable, "-m", module, *arguments]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="use the lab even with KVM")
    parser.add_argument("--keep", type=Path, help="a disk file on which templates outlive the run")
    parser.add_argument("--limit", type=int, default=3000, help="seconds that the lab may run")
    parser.add_argument("job", choices=("quick", "test", "demo", "bench", "run"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if os.geteuid():
        raise HostError("the lab is built as root; use sudo")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.chdir(CHECKOUT)
    settings = Settings.load()
    command = command_for(options.job, options.arguments)
    if not options.emulate and boots_here(settings):
        say("a VM boots on this host, so this runs directly")
        return subprocess.run(command).returncode

    cache = Path(os.environ.get("GOLDCAGE_LAB_CACHE") or CACHE / "lab").absolute()
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    # One run at a time: each lab takes a core and 4 GB, and a rebuild replaces the disk.
    with ExitStack() as turn:
        try:
            turn.enter_context(locked(cache / "lock", 0))
        except TimeoutError:
            say("waiting for another lab to finish")
            turn.enter_context(locked(cache / "lock"))
        built = system.build(cache, settings.home, say, for_tests=options.job == "test")
        say("starting an emulated KVM host; its times say nothing of real hardware")
        commands = [command]
        whole_suite = options.job == "test" and not options.arguments
        if whole_suite and not options.keep and machine.room() >= len(suites.HALVES):
            say("a second one runs half of the tests; its output follows that of the first")
            commands = [pytest_on(*half) for half in suites.HALVES]
        return machine.run(built, commands, limit=options.limit, keep=options.keep)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except GoldcageError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
