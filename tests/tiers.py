"""Sorts the tests into the three tiers that `--tier` chooses from.

    check   tests with neither mark below: they need only Redis, and no root (`make check`)
    setup   tests marked `needs_setup`, but not `slow` (what `make test` adds)
    full    every test, with long property tests and fuzz runs (`make test-full`)

A test has `needs_setup` if it is in one of FOLDERS, uses one of FIXTURES, or is marked so. Without
`--tier`, every test that is named runs.
"""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

FOLDERS = (
    "tests/adapters",
    "tests/lab",
    "tests/system/chaos",
    "tests/system/faults",
    "tests/workers/runtimes/bubblewrap",
    "tests/workers/runtimes/docker",
    "tests/workers/runtimes/firecracker/vm",
    "tests/workers/runtimes/gvisor",
    "tests/workers/runtimes/host",
    "tests/workers/sessions",
)
FIXTURES = {"base_image", "browser", "dockerd", "gvisor", "opened", "shape", "witness"}

_tier = None


def scaled(count):
    """How many examples or rounds to try: `count`, or ten times that in the full tier."""
    return count * 10 if _tier == "full" else count


def pytest_addoption(parser):
    parser.addoption("--tier", choices=("check", "setup", "full"), help="see tests/tiers.py")


def pytest_configure(config):
    global _tier
    _tier = config.option.tier
    settings.register_profile(
        "seeded",
        max_examples=scaled(100),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")
    if _tier == "check":
        # A test that lacks its mark must fail even on a host that is set up.
        home = tempfile.TemporaryDirectory(prefix="goldcage-not-set-up-")
        config.add_cleanup(home.cleanup)
        os.environ["GOLDCAGE_HOME"] = home.name


def pytest_ignore_collect(collection_path, config):
    """Spares the first tier the imports of folders that have nothing for it."""
    return (_tier == "check" and _in_folders(collection_path, config)) or None


def pytest_itemcollected(item):
    if _in_folders(item.path, item.config) or FIXTURES.intersection(item.fixturenames):
        item.add_marker("needs_setup")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if _tier in ("check", "setup"):
        items[:] = [item for item in items if _tier_of(item) == _tier]
    # The lab is the longest test by far, and would otherwise be left running alone at the end.
    items.sort(key=lambda item: not item.nodeid.endswith("_on_real_firecracker"))


def pytest_terminal_summary(terminalreporter, exitstatus):
    if _tier == "check" and exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.line(
            "This tier has no root, image or sandbox. Mark a test that needs one `needs_setup`."
        )


def _in_folders(path, config):
    return any(path.is_relative_to(config.rootpath / folder) for folder in FOLDERS)


def _tier_of(item):
    if item.get_closest_marker("slow"):
        return "full"
    return "setup" if item.get_closest_marker("needs_setup") else "check"
