"""Runs the quick high-risk suite as one test, so that the others go on beside it."""

import os
import subprocess
import sys

import pytest

from tests.lab import suites
from tests.support.paths import CHECKOUT


@pytest.mark.timeout(2400)
def test_the_quick_suite_passes_on_real_firecracker():
    argv = [sys.executable, "-m", "tests.lab", "--limit=1800", "quick"]
    assert subprocess.run(argv, cwd=CHECKOUT).returncode == 0


def test_every_test_that_the_whole_suite_names_exists():
    """`make test` does not run that suite, and so would not notice a test that was renamed."""
    argv = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", *suites.WHOLE]
    env = os.environ | {"GOLDCAGE_TEST_RISKS": "high"}
    assert subprocess.run(argv, cwd=CHECKOUT, env=env).returncode == 0
