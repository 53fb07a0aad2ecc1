"""`python -m tests.lab`: runs the high-risk tests, the demo, the benchmark or any command.

They run directly if this host has Firecracker set up and a VM really boots, else in the lab.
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
from tests.lab import machine, system

GVISOR = "tests/workers/runtimes/gvisor/test_gvisor.py"
ENDINGS = "tests/workers/sessions/test_endings.py"
# The rest of tests/workers/sessions is alike on every runtime, and too slow here.
SESSIONS = (
    f"{ENDINGS}::test_a_killed_worker_takes_its_sessions_with_it",
    f"{ENDINGS}::test_an_idle_session_expires_but_not_while_a_step_runs",
    f"{ENDINGS}::test_closing_waits_for_no_step_and_is_audited",
    "tests/workers/sessions/test_steps.py::test_a_timeout_stops_the_step_and_keeps_the_session",
    "tests/workers/sessions/test_files.py::test_what_is_written_is_what_steps_see_and_what_is_read",
    "tests/workers/sessions/test_policy.py::test_the_network_is_accounted_by_step_and_goes_with_its_grant",
)
# They take about as long as each other, and two labs can run them side by side.
HALVES = (
    (
        "tests/workers/runtimes/firecracker/vm",
        *SESSIONS,
        # The lab has cgroup v2, which the host may not.
        "tests/workers/runtimes/host/test_cgroups.py",
        "tests/workers/runtimes/host/test_watchdog.py",
        f"{GVISOR}::test_an_action_runs_under_gvisor_and_leaves_nothing",
        f"{GVISOR}::test_a_limit_keeps_the_output_and_leaves_nothing",
        *("-k", "not test_gvisor or usual"),
    ),
    ("tests/workers/runtimes/conformance",),
)
TESTS = (*HALVES[1], *HALVES[0])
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
    if job == "test":
        chosen = any(Path(argument.partition("::")[0]).exists() for argument in arguments)
        return pytest_on(*(() if chosen else TESTS), *arguments)
    module = {"demo": "tests.lab.demo", "bench": "benchmarks.firecracker"}[job]
    return [sys.executable, "-m", module, *arguments]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description=__doc__)
    parser.add_argument("--emulate", action="store_true", help="use the lab even with KVM")
    parser.add_argument("--keep", type=Path, help="a disk file on which snapshots outlive the run")
    parser.add_argument("--limit", type=int, default=3000, help="seconds that the lab may run")
    parser.add_argument("job", choices=("test", "demo", "bench", "run"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if os.geteuid():
        raise HostError("the lab is built as root; use sudo")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.chdir(machine.CHECKOUT)
    settings = Settings.load()
    command = command_for(options.job, options.arguments)
    if not options.emulate and boots_here(settings):
        say("a VM boots on this host, so this runs directly")
        return subprocess.run(command).returncode

    cache = Path(os.environ.get("GOLDCAGE_LAB_CACHE") or "/var/cache/goldcage/lab").absolute()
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
        if whole_suite and not options.keep and machine.room() >= len(HALVES):
            say("a second one runs half of the tests; its output follows that of the first")
            commands = [pytest_on(*half) for half in HALVES]
        return machine.run(built, commands, limit=options.limit, keep=options.keep)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except GoldcageError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
