"""Reads and sets what a layer keeps of a file besides its content."""

import os
import stat

from .saved_format import ATTRIBUTES, EXTENDED

_NANO = 10**9
_CARRIED = ("user.", "security.capability", "system.posix_acl_")


def describe(info: os.stat_result, fd: int | None = None) -> bytes:
    """Only a file or a folder, which can be opened as `fd`, keeps its extended attributes."""
    times = *divmod(info.st_atime_ns, _NANO), *divmod(info.st_mtime_ns, _NANO)
    parts = [ATTRIBUTES.pack(stat.S_IMODE(info.st_mode), info.st_uid, info.st_gid, *times)]
    if fd is not None:
        for name in _extended(fd):
            try:
                value, raw = os.getxattr(fd, name), os.fsencode(name)
            except OSError:  # It has just been removed.
                continue
            parts += EXTENDED.pack(len(raw), len(value)), raw, value
    return b"".join(parts)


def give(fd: int, attributes: bytes) -> None:
    mode, uid, gid, times = _unpack(attributes)
    os.fchown(fd, uid, gid)  # First, as it takes capabilities and the setuid bit away.
    _give_extended(fd, attributes[ATTRIBUTES.size :])
    if mode & stat.S_ISGID:  # Under bubblewrap, only a member of the group can set that.
        os.setegid(gid)
    try:
        os.fchmod(fd, mode)
    finally:
        if mode & stat.S_ISGID:
            os.setegid(0)
    os.utime(fd, ns=times)


def give_to_link(folder: int, name: bytes, attributes: bytes) -> None:
    _, uid, gid, times = _unpack(attributes)
    os.chown(name, uid, gid, dir_fd=folder, follow_symlinks=False)
    os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)


def _unpack(attributes: bytes) -> tuple[int, int, int, tuple[int, int]]:
    mode, uid, gid, *times = ATTRIBUTES.unpack_from(attributes)
    return mode, uid, gid, (times[0] * _NANO + times[1], times[2] * _NANO + times[3])


def _extended(fd: int) -> list[str]:
    try:
        return [name for name in os.listxattr(fd) if name.startswith(_CARRIED)]
    except OSError:
        return []


def _give_extended(fd: int, packed: bytes) -> None:
    wanted: dict[str, bytes | None] = dict.fromkeys(_extended(fd))
    while packed:
        name_length, value_length = EXTENDED.unpack_from(packed)
        value = EXTENDED.size + name_length
        wanted[os.fsdecode(packed[EXTENDED.size : value])] = packed[value : value + value_length]
        packed = packed[value + value_length :]
    for name, content in wanted.items():
        try:
            if name.startswith(_CARRIED):
                os.removexattr(fd, name) if content is None else os.setxattr(fd, name, content)
        except OSError:  # Not every runtime's file systems have them.
            continue
