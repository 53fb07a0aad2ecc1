"""Grades HumanEval's 164 reference solutions, then three broken ones, each in a new sandbox.

With `goldcage dev` running and the `human-eval` package installed:

    python examples/humaneval.py
"""

from collections import Counter

from human_eval.data import read_problems

from goldcage import Action, Client

BROKEN = ["    return None\n", "    return 1 / 0\n", "    return misspelt\n"]


def grade(problem: dict[str, str], solution: str) -> Action:
    program = f"{problem['prompt']}{solution}\n{problem['test']}\ncheck({problem['entry_point']})\n"
    return Action.python(program, labels={"task": problem["task_id"]})


problems = list(read_problems().values())

with Client() as cage:
    results = cage.map(grade(problem, problem["canonical_solution"]) for problem in problems)
    for status, count in Counter(result.status for result in results).items():
        print(f"{count} of {len(problems)} reference solutions: {status}")

    for result in cage.map(map(grade, problems, BROKEN)):
        print(f"\n{result.labels['task']}, broken: {result.status}\n{result.stderr_text}", end="")
