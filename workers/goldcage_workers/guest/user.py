"""The action's user and limits, and how a process of the agent's takes them on."""

import marshal
import os

from . import linux

USER = 1000
WORK = "/work"
MAX_OPEN_FILES = 1024
"""The soft limit, which suits programs that use `select`. An action may raise it."""
MOST_OPEN_FILES = 1 << 16

ROOT_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
    "NET_BIND_SERVICE": 10,
    "SYS_CHROOT": 18,
    "AUDIT_WRITE": 29,
    "SETFCAP": 31,
}
"""Those that Docker gives, but for making devices and raw sockets."""

_CORE, _PROCESSES, _OPEN_FILES = 4, 6, 7


def become_user(orders: int) -> None:
    """Takes on the ids and the limit on processes that the agent has already sent to `orders`."""
    uid, gid, groups, max_processes = marshal.loads(os.read(orders, 1 << 16))
    os.setsid()
    linux.set_limit(_CORE, 0, 0)
    linux.set_limit(_PROCESSES, max_processes, max_processes)
    limit_open_files(MAX_OPEN_FILES)
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    if uid:
        os.setresuid(uid, uid, uid)
    else:
        linux.spare_process_one()
        linux.keep_capabilities(sum(1 << number for number in ROOT_CAPABILITIES.values()))
    linux.make_dumpable()


def limit_open_files(soft: int) -> None:
    try:
        linux.set_limit(_OPEN_FILES, soft, MOST_OPEN_FILES)
    except PermissionError:  # On the host's own kernel, the worker's limit is the most.
        most = linux.hard_limit(_OPEN_FILES)
        linux.set_limit(_OPEN_FILES, min(most, soft), most)
