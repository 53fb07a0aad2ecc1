"""Turns Inspect's `exec` into an action, and its result back."""

import errno
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
)

from goldcage.adapter_tools import as_from_a_shell
from goldcage_core.contract.action import Action
from goldcage_core.contract.options import DAY, MAX_ARGUMENT_BYTES, MIB
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Status

# By its full path, so that nothing on a changed PATH can stand in for it.
_IN_FOLDER = ("/bin/sh", "-c", 'CDPATH= cd -P -- "$1" && shift && exec "$@"', "sh")


def too_long(cmd: Sequence[str]) -> ExecResult[str] | None:
    """What Linux says to such an argument. A model that wrote a long command can then mend it."""
    if all(_size(word) <= MAX_ARGUMENT_BYTES for word in cmd):
        return None
    return ExecResult(False, 126, "", f"{cmd[0][:200]}: {os.strerror(errno.E2BIG)}\n")


def action_for(
    cmd: Sequence[str],
    stdin: str | bytes | None,
    cwd: str | None,
    env: Mapping[str, str],
    user: str | None,
    timeout: float,
    **limits: int,
) -> Action:
    words = [*cmd, cwd or "", *env, *env.values()]
    if any("\0" in word for word in words):
        raise ValueError("embedded null byte")  # Inspect knows these words, and tells the model.
    options: dict[str, Any] = {
        "stdin": stdin or b"",  # With none, a process would wait for input for good.
        "env": env,
        "user": user,
        "timeout": min(max(timeout, 0.001), DAY),
        **limits,
    }
    argv = [*_IN_FOLDER, cwd, *cmd] if cwd else list(cmd)
    if len(cmd) < 9_000 and sum(map(_size, words)) < MIB - 1024:
        return Action.command(argv, **options)
    # More than an action's arguments may hold. In a script, only the kernel's own limit applies.
    return Action.shell(f"exec -- {shlex.join(argv)}", **options)


def exec_result(result: Result, program: str) -> ExecResult[str]:
    code, *streams = as_from_a_shell(result)
    stdout, stderr = result.stdout_text, result.stderr_text
    if result.status == Status.TIMED_OUT:
        raise SandboxTimeoutError("The command timed out.", stderr + stdout, reason="command")
    if result.status == Status.OUT_OF_MEMORY:  # As under Docker: the command's own failure.
        return ExecResult(False, code, *streams)
    if result.status == Status.DENIED:
        raise PermissionError(errno.EACCES, result.error)
    if result.truncated:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
        raise OutputLimitExceededError(limit, stderr + stdout)
    denied = os.strerror(errno.EACCES)
    # Only if the program itself could not start. A shell says the same of a script that it runs.
    if code == 126 and stderr.count("\n") == 1 and f"{program}: {denied}" in stderr:
        raise PermissionError(errno.EACCES, denied, program)
    return ExecResult(code == 0, code, stdout, stderr)


def _size(word: str) -> int:
    return len(word.encode(errors="replace"))
