"""What there is to run on, what each test shows, and the table of the two.

`python -m tests.workers.runtimes.conformance.features` writes that table into the docs.
"""

import re
from dataclasses import dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from goldcage_workers.runtimes import registry
from tests.support.paths import CHECKOUT

DOCS = CHECKOUT / "docs" / "runtimes.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end of table -->)", re.DOTALL)

MODES = {
    "firecracker": ("warm",),
    "gvisor": ("cold", "warm", "shared"),
    "gvisor-docker": ("warm",),
    "bubblewrap": ("cold", "warm"),
    "wasm": ("cold", "warm"),
}
"""A driver that is not named here is tested warm."""
DRIVERS = [*MODES, *(name for name in registry.DRIVERS if name not in MODES)]


def runtime_class(driver):
    return resolve_name(f"goldcage_workers.runtimes.{registry.DRIVERS[driver].path}")


@dataclass(frozen=True)
class _Row:
    title: str
    needs: str | None = None


class Feature(_Row, Enum):
    STREAMS = "Exact bytes in and out, and the exit code"
    ARGUMENTS = "Arguments and variables"
    FILES = "Files in and out"
    LIVE = "Live output, and cancelling"
    OUTPUT_CAP = "`max_output`"
    DEADLINE = "`timeout`"
    MEMORY = "`memory_mb`"
    DISK = "`disk_mb`, with ENOSPC"
    FRESH = "Nothing of an earlier action's"
    REFUSALS = "Bad options refused by name"
    SCRIPTS = "Python, shell and commands, as on plain Linux", "linux"
    PROCESSES = "Child processes, limited and ended with the action", "linux"
    UNPRIVILEGED = "An unprivileged user, with a loopback and no other network", "linux"
    FOLDER = "`cwd`", "linux"
    ROOT = "Root and other users, on a writable system", "root"
    TOOLS = "Tool lists, and images with no Python", "linux"
    EGRESS = "A profile's `hosts`, through the proxy", "linux"
    SESSIONS = "[Sessions](sessions.md)", "sessions"
    CHECKPOINTS = "Memory and processes in a [snapshot](snapshots.md)", "checkpoints"
    WASM = "Wasm modules", "wasm"
    SHARING = "`share_kernel`", "sharing"

    def works_on(self, driver):
        """By what the runtime declares. The tests hold it to that, either way."""
        runtime = runtime_class(driver)
        declared = {
            "linux": not runtime.runs_wasm,
            "wasm": runtime.runs_wasm,
            "root": runtime.risk != "low",
            "sessions": runtime.holds_sessions,
            "checkpoints": runtime.checkpoints,
            "sharing": runtime.shares_kernel,
        }
        return self.needs is None or declared[self.needs]


def shows(*features, lacking=False):
    """Marks a test to be run where the features work or, with `lacking`, where they do not."""

    def mark(test):
        test.features, test.lacking = features, lacking
        return test

    return mark


def applies(test, driver):
    return all(feature.works_on(driver) != test.lacking for feature in test.features)


def _marked_tests():
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        module = import_module(f"tests.workers.runtimes.conformance.{path.stem}")
        yield from (test for test in vars(module).values() if hasattr(test, "features"))


def table():
    tests = list(_marked_tests())

    def cell(feature, driver):
        for test in tests:
            if feature in test.features and applies(test, driver):
                return "no" if test.lacking else "yes"
        return "untested"

    rows = [["", *(f"`{driver}`" for driver in DRIVERS)], ["---"] * (len(DRIVERS) + 1)]
    rows.append(["Risk", *(registry.DRIVERS[driver].risk for driver in DRIVERS)])
    rows += [[one.title, *(cell(one, driver) for driver in DRIVERS)] for one in Feature]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    # The tests' marks are made of the imported module's features, not of this copy's.
    fresh = import_module("tests.workers.runtimes.conformance.features").table()
    DOCS.write_text(TABLE.sub(lambda _: fresh, DOCS.read_text()))
