"""The system calls that `os` lacks, through `_ctypes`: `ctypes` itself is slow to import."""

import _ctypes
import os

NEW_CGROUP = 0x02000000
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
_SET_SECCOMP, _FILTER = 22, 2
_DROP_FROM_BOUNDING_SET = 24
_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522
_KILL = {"x86_64": 62, "aarch64": 129}


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO


class _Libc:
    _handle = _ctypes.dlopen(None)  # type: ignore[arg-type, unused-ignore]


_functions = {
    name: _Function((name, _Libc))  # type: ignore[arg-type]
    for name in (
        *("capset", "getrlimit", "ioctl", "mount", "umount2"),
        *("inotify_add_watch", "inotify_init", "inotify_rm_watch"),
        *("prctl", "setns", "setrlimit", "unshare"),
    )
}


def _call(name: str, subject: str, *args: bytes | int | None) -> int:
    answer: int = _functions[name](*args)
    if answer < 0:
        number = _ctypes.get_errno()  # type: ignore[attr-defined, unused-ignore]
        raise OSError(number, f"{name} {subject}: {os.strerror(number)}")
    return answer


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


def ioctl(fd: int, request: int, data: bytes | None = None) -> bytes:
    """Returns `data` as the call left it."""
    buffer = data and bytes(bytearray(data))  # New and unshared, so it may be written to.
    _call("ioctl", hex(request), fd, request, buffer)
    return buffer or b""


def open_inotify() -> int:
    return _call("inotify_init", "")


def add_watch(inotify: int, path: bytes, events: int) -> int:
    return _call("inotify_add_watch", "", inotify, path, events)


def remove_watch(inotify: int, number: int) -> None:
    """Does nothing if the kernel has dropped it already."""
    _functions["inotify_rm_watch"](inotify, number)


def set_limit(resource: int, soft: int, hard: int) -> None:
    both = soft.to_bytes(8, "little") + hard.to_bytes(8, "little")
    _call("setrlimit", str(resource), resource, both)


def hard_limit(resource: int) -> int:
    both = bytes(16)  # New and unshared, so it can serve as the buffer.
    _call("getrlimit", str(resource), resource, both)
    return int.from_bytes(both[8:], "little")


def name_c_library() -> None:
    """Has the dynamic loader know the C library by its real path too, before the root changes.

    In a view that path is another file, so a script that opened it would load a second copy.
    """
    try:  # noqa: SIM105
        _ctypes.dlopen(f"/usr/lib/{os.uname().machine}-linux-gnu/libc.so.6", os.RTLD_NOLOAD)
    except OSError:
        pass  # This base keeps it elsewhere.


def keep_capabilities(mask: int) -> None:
    """Gives up, for good, every capability but these. They must be among the first 32."""
    for number in range(64):
        if not mask >> number & 1:
            try:
                _call("prctl", "capabilities", _DROP_FROM_BOUNDING_SET, number, None, None, None)
            except PermissionError:
                raise
            except OSError:
                break  # The kernel knows no more.
    header = _CAPABILITIES_VERSION.to_bytes(8, "little")
    _call("capset", hex(mask), header, mask.to_bytes(4, "little") * 2 + bytes(16))


def spare_process_one() -> None:
    """Has `kill` do nothing to process 1, from here on.

    Linux protects it so by itself, and gVisor does not: root's `pkill python3` would end init.
    """
    load, if_equal, give = 0x20, 0x15, 0x06
    program = (
        *((load, 0, 0), (if_equal, 3, _KILL[os.uname().machine])),  # The call's number.
        *((load, 0, 16), (if_equal, 1, 1)),  # Its first argument.
        *((give, 0, 0x00050000), (give, 0, 0x7FFF0000)),  # Success without the call, or the call.
    )
    code = b"".join(bytes([op, 0, 0, skip]) + k.to_bytes(4, "little") for op, skip, k in program)
    pointer = type("Pointer", (_ctypes._SimpleCData,), {"_type_": "z"})(code)
    whole = len(program).to_bytes(8, "little") + bytes(pointer)
    _call("prctl", "seccomp", _SET_SECCOMP, _FILTER, whole, None, None)


def forbid_new_privileges() -> None:
    _call("prctl", "no_new_privs", _SET_NO_NEW_PRIVS, 1, None, None, None)


def make_dumpable() -> None:
    """Gives this process its /proc/self back.

    A change of user hands that to root until the next exec.
    """
    _call("prctl", "dumpable", _SET_DUMPABLE, 1, None, None, None)
