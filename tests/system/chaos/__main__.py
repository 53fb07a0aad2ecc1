"""python -m tests.system.chaos [--jobs N] [--seed S]"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.environment import CHOSEN_RUNSC
from tests.system.chaos.judgement import report, violations
from tests.system.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos")
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1, help="chooses the jobs and the faults")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if os.geteuid():
        parser.error("sandboxes need root; run `make chaos`")
    # A developer's own fleet or collector must never be what this talks to.
    for name in list(os.environ):
        if name.startswith(("OTEL_", "GOLDCAGE_")) and name not in ("GOLDCAGE_HOME", CHOSEN_RUNSC):
            del os.environ[name]
    os.environ["GOLDCAGE_CONFIG"] = os.devnull

    folder = Path(tempfile.mkdtemp(prefix="goldcage-chaos-"))
    evidence = run(folder, options.jobs, options.seed, lambda text: print(text, file=sys.stderr))
    print(report(evidence))
    if any(violations(evidence).values()):
        sys.exit(f"The logs and Redis's files are in {folder}")
    shutil.rmtree(folder)


main()
