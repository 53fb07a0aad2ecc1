import subprocess
import sys

from tests.support.waiting import WAIT


def test_mangled_frames_end_in_clean_refusals_within_the_caps(pytestconfig):
    argv = [sys.executable, "-m", "tests.workers.agent_link.fuzz"]
    done = subprocess.run(argv, cwd=pytestconfig.rootpath, capture_output=True, timeout=2.5 * WAIT)
    assert (done.stderr.decode(), done.returncode) == ("", 0)
