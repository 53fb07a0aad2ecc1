"""Scores the cases on standard input at once, with verl's own code. Run it in verl's Python."""

import json
import runpy
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

# By its path, as importing the package needs torch.
SOURCE = f"{sysconfig.get_path('purelib')}/verl/utils/reward_score/sandbox_fusion/utils.py"


def score(case):
    given = {"inputs": [case.pop("stdin", None)], "outputs": [case.pop("expected", None)]}
    _, (found,) = check_correctness(url, given, case.pop("code"), **case)
    return found


if __name__ == "__main__":
    check_correctness = runpy.run_path(SOURCE)["check_correctness"]
    url, cases = json.load(sys.stdin)
    with ThreadPoolExecutor(len(cases)) as pool:
        json.dump(list(pool.map(score, cases)), sys.stdout)
