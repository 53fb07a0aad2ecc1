"""An ext4 mount that has no place in any namespace, and the calls on it that `os` lacks."""

import ctypes
import os

# These numbers are the same on every architecture. They date from Linux 5.2.
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432
_CLOSE_ON_EXEC = 1
_SET_FLAG, _SET_STRING, _CREATE = 0, 1, 6
_WAIT_BEFORE = 1

_libc = ctypes.CDLL(None, use_errno=True)


def mount(device: str, options: tuple[str, ...]) -> int:
    """Returns a descriptor of the file system's root, which keeps it mounted.

    A later mount of the device is the same file system.
    """
    context = _syscall(_FSOPEN, b"ext4", _CLOSE_ON_EXEC)
    try:
        _syscall(_FSCONFIG, context, _SET_STRING, b"source", device.encode(), 0)
        for option in options:
            _syscall(_FSCONFIG, context, _SET_FLAG, option.encode(), None, 0)
        _syscall(_FSCONFIG, context, _CREATE, None, None, 0)
        mounted = _syscall(_FSMOUNT, context, _CLOSE_ON_EXEC, 0)
    finally:
        os.close(context)
    try:
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=mounted)
    finally:
        os.close(mounted)


def syncs(root: int) -> bool:
    """Writes out the file system, and says whether every write since the mount has worked."""
    return not _libc.syncfs(root)


def wrote_back(file: int) -> bool:
    """Says whether all of a file's writeback has worked since it was opened. It starts none."""
    whole = ctypes.c_int64(0)
    return not _libc.sync_file_range(file, whole, whole, _WAIT_BEFORE)


def _syscall(number: int, *args: bytes | int | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *args))
    if (result := int(_libc.syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), f"no scratch disk: {os.strerror(ctypes.get_errno())}")
    return result
