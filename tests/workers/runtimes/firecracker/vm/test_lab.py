"""The lab itself, so that a fault of its own shows here, and not at random in a later test."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.lab import restless_guest


@pytest.mark.skipif("GOLDCAGE_LAB" not in os.environ, reason="a real host has its own clock")
def test_the_clock_keeps_time():
    """The real-time clock does not go by the processor's counter."""
    before = time.time()
    real = int(Path("/sys/class/rtc/rtc0/since_epoch").read_text())
    assert before - 10 < real < time.time() + 10


def test_timers_keep_firing_beside_a_guest_that_is_entered_all_the_time():
    with subprocess.Popen([sys.executable, restless_guest.__file__], stdout=subprocess.PIPE) as vm:
        try:
            assert vm.stdout.readline() == b"entering\n"
            for _ in range(10_000):
                time.sleep(0.0003)  # Each needs a timer interrupt, which is what is tested.
            assert vm.poll() is None
        finally:
            vm.kill()
