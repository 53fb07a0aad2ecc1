"""python -m tests.system.chaos [--jobs N] [--steps N] [--seed S]"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support.environment import CHOSEN_RUNSC
from tests.system.chaos.judgement import report, violations
from tests.system.chaos.run import run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.chaos")
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=2000, help="of the durable sessions")
    parser.add_argument("--seed", type=int, default=1, help="chooses the jobs and the faults")
    options = parser.parse_args()
    if min(options.jobs, options.steps) < 1:
        parser.error("--jobs and --steps must be 1 or more")
    if os.geteuid():
        parser.error("sandboxes need root; run `make chaos`")
    # A developer's own fleet or collector must never be what this talks to.
    for name in list(os.environ):
        if name.startswith(("OTEL_", "GOLDCAGE_")) and name not in ("GOLDCAGE_HOME", CHOSEN_RUNSC):
            del os.environ[name]
    os.environ["GOLDCAGE_CONFIG"] = os.devnull

    folder = Path(tempfile.mkdtemp(prefix="goldcage-chaos-"))
    say = partial(print, file=sys.stderr)
    evidence = run(folder, options.jobs, options.steps, options.seed, say)
    print(report(evidence))
    if any(violations(evidence).values()):
        sys.exit(f"The logs and Redis's files are in {folder}")
    shutil.rmtree(folder)


main()
