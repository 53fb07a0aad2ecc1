"""Scores a model's programs as rewards for reinforcement learning.

A program can exit with 0, print "passed", or rewrite any checker that runs beside it. So the
sandbox gets only the input, and the answer is compared here. With `goldcage dev` running:

    python examples/rl_reward.py
"""

from goldcage import Action, Client, Result

PROMPT = "Read a line of integers. Print the largest sum of a non-empty run of them."
CASES = {"1 -3 4 -1 2": "5", "-7 -2 -9": "-2", "3 4 5": "12", "8 -20 6 6 -1 3": "14"}


def sample(prompt: str) -> dict[str, str]:
    """A scripted model. Put your policy's rollouts here."""
    read = "xs = list(map(int, input().split()))\n"
    runs = "sum(xs[i:j]) for j in range(len(xs) + 1) for i in range(j)"
    return {
        "right": f"{read}print(max({runs}))",
        "partly right": f"{read}print(sum(xs))",
        "exits early": "import os; os._exit(0)",
        "fakes a verdict": "print('All 4 tests passed. reward=1.0')",
        "prints every number": "print(*range(-100, 100), sep='\\n')",
        "never ends": "while True: pass",
    }


def reward(results: list[Result]) -> float | None:
    """The share of cases passed. None if the fleet failed: leave that sample out of the update."""
    if any(result.status in ("error", "denied", "expired", "cancelled") for result in results):
        return None
    return sum(
        result.status == "succeeded" and result.stdout_text.strip() == answer
        for result, answer in zip(results, CASES.values(), strict=True)
    ) / len(CASES)


programs = sample(PROMPT)

with Client() as cage:
    results = cage.map(
        # Processor time gives the same verdict on a busy host. The wall clock only stops a sleeper.
        Action.python(program, stdin=case, cpu_timeout=1, timeout=120, max_output=1024)
        for program in programs.values()
        for case in CASES
    )
    for name in programs:
        print(f"{name}: {reward([next(results) for _ in CASES])}")
