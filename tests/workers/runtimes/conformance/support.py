"""Runs an action in the way that is under test, or on the host for comparison."""

import subprocess
import sys
from dataclasses import dataclass
from textwrap import dedent

from goldcage import Action
from tests.support.waiting import SLOWNESS, WAIT
from tests.workers.runtimes.conformance.features import runtime_class
from tests.workers.runtimes.conformance.programs import SCRIPTS

POLICY = """
[profiles.low]
min_risk = "low"

[profiles.tools]
min_risk = "low"
tools = ["sort"]

[profiles.hosts]
min_risk = "low"
hosts = ["granted.invalid"]
"""
# The only shape beside the default, as each costs a microVM a boot.
SMALL = {"memory_mb": 128, "disk_mb": 16}


@dataclass
class Runner:
    cage: object
    worker: object
    driver: str
    risk: str
    mode: str
    env: dict
    """What the worker was told, which another runtime of its kind needs too."""

    def action(self, kind, source, **options):
        source = dedent(source).lstrip("\n") if isinstance(source, str) else source
        options.setdefault("timeout", 60 * SLOWNESS)
        if self.risk == "low" and kind != "wasm":
            options.setdefault("profile", "low")
        return getattr(Action, kind)(source, risk=self.risk, **options)

    def named(self, name, **options):
        """One of `programs`, in the form that this runtime takes."""
        if not runtime_class(self.driver).runs_wasm:
            return self.action("python", SCRIPTS[name], **options)
        from tests.workers.runtimes.wasm.programs import module

        return self.action("wasm", module(name), **options)

    def program(self, name, **options):
        return self.in_turn(self.named(name, **options))[0]

    def in_turn(self, *actions):
        """One after the other; in the shared mode, in a sandbox that has already been used."""
        if self.mode == "shared":
            shape = {name: getattr(actions[0], name) for name in SMALL}
            first = self.action("shell", "touch used ~/used /tmp/used /dev/shm/used", **shape)
            _, *results = self.cage.map([first, *actions], WAIT, share_kernel=True, window=1)
        else:
            results = [self.cage.run(action, wait=WAIT) for action in actions]
        for result in results:
            assert result.runtime == runtime_class(self.driver).name, result.error
            assert result.shared_kernel == (self.mode == "shared")
            assert len(result.attempts) == 1
        return results

    def python(self, source, **options):
        return self.in_turn(self.action("python", source, **options))[0]

    def shell(self, source, **options):
        return self.in_turn(self.action("shell", source, **options))[0]

    def command(self, argv, **options):
        return self.in_turn(self.action("command", argv, **options))[0]


def on_the_host(kind, source, folder, args=(), stdin=b""):
    """The exit code and output of one of our own scripts under plain python3 or bash."""
    script, work = folder / "script", folder / "work"
    script.write_text(dedent(source).lstrip("\n"))
    work.mkdir()
    program = [sys.executable, "-u"] if kind == "python" else ["bash"]
    env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(folder)}
    (folder / "stdin").write_bytes(stdin)
    with (folder / "stdin").open() as file:
        argv = [*program, script, *args]
        done = subprocess.run(
            argv, stdin=file, cwd=work, env=env, capture_output=True, timeout=WAIT
        )
    code = done.returncode if done.returncode >= 0 else 128 - done.returncode
    return code, done.stdout, done.stderr


def printed(result):
    """The output of an action that must have succeeded."""
    assert result.status == "succeeded", (result.status, result.error, result.stderr_text)
    return result.stdout_text
