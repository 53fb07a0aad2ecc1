"""Checks what a command needs of this host and install, and helps it start other programs."""

import importlib.util
import os
import shlex
import sys
from collections.abc import Sequence

from goldcage_core.errors import HostError


def need_worker_extra(purpose: str) -> None:
    if not all(importlib.util.find_spec(name) for name in ("dramatiq", "prometheus_client")):
        raise HostError(f"{purpose} needs the `worker` extra; install Goldcage with [worker]")


def need_root(purpose: str) -> None:
    if os.geteuid() != 0:
        raise HostError(f"{purpose} needs root; run it as `{as_root('...')}`")


def as_root(arguments: str) -> str:
    """Returns a `sudo goldcage` command line to paste.

    It has the full path, as sudo drops a virtualenv from PATH.
    """
    program = os.path.join(os.path.dirname(sys.executable), "goldcage")
    start = [program] if os.path.exists(program) else [sys.executable, "-m", "goldcage_infra"]
    keep = ",".join(sorted(name for name in os.environ if name.startswith("GOLDCAGE_")))
    return (
        f"{shlex.join(['sudo', *([f'--preserve-env={keep}'] if keep else []), *start])} {arguments}"
    )


def owner() -> int:
    """Returns the user who ran this command, through sudo or not."""
    uid = os.environ.get("SUDO_UID", "")
    return int(uid) if uid.isdecimal() else os.getuid()


def tethered(argv: Sequence[str], signal: str) -> list[str]:
    """Returns `argv`, changed so that it gets `signal` when the thread that starts it ends."""
    return ["setpriv", "--pdeathsig", signal, *argv]
