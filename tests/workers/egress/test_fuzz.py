import subprocess
import sys

from tests.support.waiting import WAIT
from tests.tiers import scaled


def test_mangled_input_ends_in_clean_refusals_within_the_caps(pytestconfig):
    """Whatever the proxy did not expect, running out of memory included, goes to stderr."""
    argv = [sys.executable, "-m", "tests.workers.egress.fuzz", str(scaled(600))]
    done = subprocess.run(argv, cwd=pytestconfig.rootpath, capture_output=True, timeout=2.5 * WAIT)
    assert (done.stderr.decode(), done.returncode) == ("", 0)
