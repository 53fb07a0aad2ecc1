import subprocess
import sys

from tests.support.waiting import WAIT

SHORT_WAITS = """
import signal
from goldcage_workers.process.signals import StopRequests

requests = StopRequests()
for turn in range(20_000):
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGINT)
    assert [requests.wait(60), requests.wait(60)] == [True, True]
    assert not requests.wait(turn % 30 / 1e7)
"""


def test_each_signal_is_one_request_and_a_wait_ends_however_short_it_is():
    """On a busy host, any wait's time can run out just as it begins."""
    subprocess.run([sys.executable, "-c", SHORT_WAITS], check=True, timeout=WAIT)
