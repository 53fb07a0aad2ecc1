"""The system calls that `os` lacks, through `_ctypes`: `ctypes` itself is slow to import."""

import _ctypes
import os

NEW_IPC = 0x08000000
NEW_PID = 0x20000000
NEW_NET = 0x40000000

READ_ONLY = 1
NO_SUID = 2
NO_DEV = 4
REMOUNT = 32
NO_ACCESS_TIMES = 1024
BIND = 4096

SIGKILL = 9
SIGTERM = 15

_SET_DUMPABLE = 4
_SET_NO_NEW_PRIVS = 38


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


class _Libc:
    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type, unused-ignore]


_functions = {
    name: _Function((name, _Libc))  # type: ignore[arg-type]
    for name in ("mount", "umount2", "prctl", "setns", "setrlimit", "unshare")
}


def _call(name: str, subject: str, *args: bytes | int | None) -> None:
    if _functions[name](*args) != 0:
        number = _ctypes.get_errno()  # type: ignore[attr-defined, unused-ignore]
        raise OSError(number, f"{name} {subject}: {os.strerror(number)}")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", target, *paths, kind.encode() or None, flags, options.encode() or None)


def bind(source: str, target: str) -> None:
    mount(source, target, flags=BIND)


def remount(target: str, flags: int) -> None:
    mount("", target, flags=REMOUNT | BIND | flags)


def unmount(target: str) -> None:
    """Unmounts `target`. It fails if anything still holds a file there."""
    _call("umount2", target, os.fsencode(target), 0)


def unshare(namespaces: int) -> None:
    _call("unshare", hex(namespaces), namespaces)


def enter(namespace: int) -> None:
    _call("setns", str(namespace), namespace, 0)


def set_limit(resource: int, most: int) -> None:
    _call("setrlimit", str(resource), resource, most.to_bytes(8, "little") * 2)


def forbid_new_privileges() -> None:
    _call("prctl", "no_new_privs", _SET_NO_NEW_PRIVS, 1, None, None, None)


def make_dumpable() -> None:
    """Gives this process its /proc/self back.

    A change of user hands that to root until the next exec.
    """
    _call("prctl", "dumpable", _SET_DUMPABLE, 1, None, None, None)
