"""Every exception that Goldcage raises. A message is one line: the cause, then the mend."""

import errno
import os
from typing import Self


class GoldcageError(Exception):
    """The root of all of Goldcage's exceptions."""

    retryable = False
    """Whether the same call may succeed later, unchanged."""
    public_message: str | None = None
    """What a gateway's tenant is told instead, if the message has one of the fleet's addresses."""

    def publicly(self, message: str) -> Self:
        """Sets `public_message`, and returns this error."""
        self.public_message = message
        return self


class InvalidAction(GoldcageError, ValueError):
    """The action or call was refused as written. Nothing was queued."""

    def __init__(
        self, problem: str, *, field: str | None = None, ceiling: float | None = None
    ) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field or None
        """The option or argument at fault, if it is a single one."""
        self.problem = problem
        """The message without the field's name."""
        self.ceiling = ceiling
        """The most that the profile allows for the field, if more was asked for."""
        self.job_id = ""
        """Of a process that was accepted, and then refused by its worker."""


class ConfigError(GoldcageError):
    """A setting, a credential or the policy file is wrong."""


class AuthenticationError(ConfigError):
    """The gateway was given no key, or one that is unknown or revoked."""


class HostError(GoldcageError):
    """This host lacks something that running sandboxes needs."""


class Unavailable(GoldcageError, ConnectionError):
    """The fleet cannot be reached."""

    retryable = True


class SessionPaused(Unavailable):
    """No worker holds the session, and the call was not to wake it or to wait any longer."""


class Overloaded(GoldcageError):
    """The fleet is full and did not accept the job. Send it again later."""

    retryable = True

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class QuotaExceeded(Overloaded):
    """The tenant has as many unfinished jobs, or open sessions, as the policy allows it."""


class KeyConflict(GoldcageError):
    """The idempotency key belongs to a job with a different action."""

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class BatchChanged(KeyConflict):
    """A named batch was resumed with other actions."""


class JobNotFound(GoldcageError, LookupError):
    """No such job: it never existed, was deleted, or is past its `keep`."""

    def __init__(self, message: str, job_id: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id


class WaitTimeout(GoldcageError, TimeoutError):
    """The caller's `wait` ran out. The job goes on, so do not submit it again."""

    def __init__(
        self, message: str, job_id: str = "", *, waited: float | None = None, reason: str = ""
    ) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.waited = waited
        """The seconds that the caller allowed."""
        self.reason = reason
        """What the job was still waiting for."""


class SessionNotFound(GoldcageError, LookupError):
    """No such session: it never existed, is another tenant's, or ended over a day ago."""


class SessionEnded(GoldcageError):
    """The session's sandbox is gone, with its files and variables. The step was not accepted."""

    def __init__(
        self, message: str, reason: str = "lost", session_id: str = "", *, summary: str = ""
    ) -> None:
        super().__init__(message)
        self.reason = reason
        """`closed`, `expired` or `lost`."""
        self.session_id = session_id
        self.summary = summary or message
        """What ended the session, without the message's advice."""


class PortClosed(GoldcageError, ConnectionRefusedError):
    """Nothing listens on that port of the session's sandbox."""


class ProcessEnded(GoldcageError, BrokenPipeError):
    """The process has ended, or its input is closed, so it takes no more."""


class StreamBroken(GoldcageError, ConnectionResetError):
    """A live stream could not be opened, or was cut short. A new one may work."""

    retryable = True


class ImageNotFound(GoldcageError, LookupError):
    """The tenant has no image of that name."""


class SnapshotNotFound(GoldcageError, LookupError):
    """The tenant has no such snapshot: it never existed, was deleted, or is past its `keep`."""


class SnapshotDamaged(GoldcageError):
    """What the store has of a snapshot is not what was saved, so nothing was restored from it."""


class BuildError(GoldcageError):
    """A build ended without an image. An earlier image of its name stays as it was."""

    def __init__(self, message: str, job_id: str = "", *, status: str = "", log: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id
        self.status = status
        """How its job ended."""
        self.log = log
        """The last lines of its output."""
        if log:  # For a traceback, where nothing that the build wrote may steer the terminal.
            self.add_note("".join(c if c.isprintable() or c in "\n\t" else "?" for c in log))


class FileError(GoldcageError, OSError):
    """A session could not read, write or list a path. It is also the built-in for its `errno`."""


class NoSuchFile(FileError, FileNotFoundError): ...


class FileDenied(FileError, PermissionError): ...


class FileIsADirectory(FileError, IsADirectoryError): ...


class FileNotADirectory(FileError, NotADirectoryError): ...


class FileExists(FileError, FileExistsError): ...


_FILE_ERRORS = {
    errno.ENOENT: NoSuchFile,
    errno.EACCES: FileDenied,
    errno.EPERM: FileDenied,
    errno.EROFS: FileDenied,
    errno.EISDIR: FileIsADirectory,
    errno.ENOTDIR: FileNotADirectory,
    errno.EEXIST: FileExists,
}


def file_error(number: int, path: str, message: str | None = None) -> FileError:
    """The exception for an `errno` from inside a sandbox."""
    return _FILE_ERRORS.get(number, FileError)(number, message or os.strerror(number), path)


class NoPoolWarning(UserWarning):
    """A caller waits for good on a fleet that has no worker for its job, or no room."""
