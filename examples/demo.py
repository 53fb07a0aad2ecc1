"""A first look: a few actions, each in a sandbox of its own. `make demo` runs this."""

import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, suppress

from goldcage import Action, Client, ConfigError, Result


def connect(stack: ExitStack) -> Client:
    """Uses the fleet that is configured or running, or else starts the embedded one."""
    with suppress(ConfigError):
        return Client()
    command = [sys.executable, "-m", "goldcage_infra", "dev"]
    quiet = os.environ | {"GOLDCAGE_LOG_LEVEL": "warning"}
    print("Starting the embedded fleet, as `goldcage dev` does...")
    dev = stack.enter_context(subprocess.Popen(command, env=quiet, stdout=subprocess.PIPE))
    stack.callback(dev.terminate)
    if not (dev.stdout and dev.stdout.readline()):  # It prints one line when it is ready.
        sys.exit("The embedded fleet did not start; `goldcage doctor` says more.")
    return Client()


def show(title: str, result: Result) -> None:
    times = result.timings
    stages = {"queued": times.queued, "start": times.start, "run": times.run}
    stages["collect"] = times.collect
    timeline = " > ".join(f"{stage} {seconds * 1000:.0f} ms" for stage, seconds in stages.items())
    print(f"\n{title}")
    print(f"  status    {result.status}")
    print(f"  runtime   {result.runtime}, at {result.risk} risk")
    print(f"  timeline  {timeline}")
    print(f"  trace     {result.trace_id}")
    for name in result.files:
        print(f"  file      {name}: {result.files[name]!r}")
    print(textwrap.indent(result.stdout_text + result.stderr_text, "  | "), end="", flush=True)


def main() -> None:
    with ExitStack() as stack:
        cage = stack.enter_context(connect(stack))
        planted = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix="-secret.txt"))
        print("only on the host", file=planted, flush=True)
        os.chmod(planted.name, 0o644)  # Any user of the host could read it.

        tour = [
            (
                "It computes",
                Action.python("print(sum(n * n for n in range(1_000_000)))"),
                "succeeded",
            ),
            (
                "It takes a file and returns one",
                Action.shell(
                    "sort in.csv > out.csv", files={"in.csv": "b,2\na,1\n"}, outputs=["out.csv"]
                ),
                "succeeded",
            ),
            (
                "It hangs, and is stopped after 2 seconds with its output kept",
                Action.shell("echo about to hang; sleep infinity", timeout=2),
                "timed_out",
            ),
            (
                "It looks for a file that this demo planted on the host",
                Action.command(["cat", planted.name]),
                "failed",
            ),
            (
                "It takes more memory than its 128 MiB",
                Action.python("hoard = b'x' * 2**30", memory_mb=128),
                "out_of_memory",
            ),
        ]
        for title, action, expected in tour:
            result = cage.run(action, wait=300)
            show(title, result)
            if result.status != expected:
                sys.exit(f"That should have ended {expected}. {result.error or ''}")
    print("\nEach ended as it should. docs/cli.md shows how to run your own.")


if __name__ == "__main__":
    main()
