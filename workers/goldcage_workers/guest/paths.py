"""Opens and makes files for an agent that has an action's user. Most fail with a `Failure`."""

import errno
import os
import stat

from .trees import Failure


class _AsFailure:
    """A context that turns a file's errors into a `Failure`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError):
            raise Failure(error.errno)
        if isinstance(error, ValueError):  # A null byte in the path.
            raise Failure(errno.EINVAL)


file_at_fault = _AsFailure()


def create(path: bytes) -> int:
    """Opens a file to be written in place, as a shell's `>` would, but makes missing folders."""
    folder = os.path.dirname(path)
    with file_at_fault:
        if folder and not os.path.lexists(folder) and not path.endswith(b"/"):
            make_folders(folder)
    return open_regular(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def make_folders(folder: bytes) -> None:
    """Unlike `os.makedirs` it does not recurse, so no depth is too much for it."""
    parts = folder.split(b"/")
    for count in range(1, len(parts) + 1):
        if (each := b"/".join(parts[:count])) and not os.path.lexists(each):
            try:
                os.mkdir(each)
            except FileExistsError:
                continue


def open_regular(path: bytes, flags: int) -> int:
    """Only a regular file. To open another kind could wait for ever, or disturb its reader."""
    with file_at_fault:
        if os.path.exists(path):
            _require_regular(os.stat(path).st_mode)
        fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    try:
        _require_regular(os.fstat(fd).st_mode)
    except Failure:
        os.close(fd)
        raise
    return fd


def open_folder(name: bytes, above: int | None = None) -> int:
    """Raises `OSError` for a link, which gVisor follows despite O_NOFOLLOW if given O_DIRECTORY."""
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=above)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    return fd


def _require_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise Failure(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL)
