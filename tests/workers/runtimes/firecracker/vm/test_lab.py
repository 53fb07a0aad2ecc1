"""The lab itself. If an interrupt is lost, it freezes here, and not at random in a later test."""

import subprocess
import sys
import time

from tests.lab import restless_guest


def test_timers_keep_firing_beside_a_guest_that_is_entered_all_the_time():
    with subprocess.Popen([sys.executable, restless_guest.__file__], stdout=subprocess.PIPE) as vm:
        try:
            assert vm.stdout.readline() == b"entering\n"
            for _ in range(10_000):
                time.sleep(0.0003)  # Each needs a timer interrupt, which is what is tested.
            assert vm.poll() is None
        finally:
            vm.kill()
