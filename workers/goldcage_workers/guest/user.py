"""The action's user and limits, and how a process of root's takes them on."""

import os

from . import linux

USER = 1000
WORK = "/work"
MAX_PROCESSES = 256
"""Threads count too."""
MAX_OPEN_FILES = 1024

_LIMITS = {4: 0, 6: MAX_PROCESSES, 7: MAX_OPEN_FILES}  # RLIMIT_CORE, _NPROC and _NOFILE


def become_user() -> None:
    os.setsid()
    os.chdir(WORK)
    for resource, most in _LIMITS.items():
        linux.set_limit(resource, most)
    os.setgroups([])
    os.setresgid(USER, USER, USER)
    os.setresuid(USER, USER, USER)
    linux.make_dumpable()
