"""Reads a secret's value. No message here may hold any part of one."""

import errno
import json
import os
import stat
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

from goldcage_core.config.settings import Settings
from goldcage_core.config.text_files import decode
from goldcage_core.errors import ConfigError, GoldcageError, Unavailable
from goldcage_core.patience import Source
from goldcage_workers.egress.secrets_manager import ManagedSecret

E = TypeVar("E", bound=GoldcageError)

MAX_BYTES = 8192
_MISNAMED = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.ENXIO, errno.EINVAL),
)
"""Errors of a file that only its operator can mend. The others are its mount's or the host's."""

_aws_kept: dict[str, ManagedSecret] = {}


def read_secret(name: str, source: str) -> bytes:
    """Gives the value. A source that is away is waited for, and then raises `Unavailable`."""
    scheme, _, place = source.partition(":")
    patiently = partial(_patiently, name, source)
    try:
        if scheme == "env":
            value = _from_env(place)
        elif scheme == "file":
            value = patiently(partial(_from_file, place))
        else:
            secret_id, _, key = place.partition("#")
            secret = _aws_kept.setdefault(secret_id, ManagedSecret(secret_id))
            value = _under(key, secret.kept() or patiently(secret.fetch))
        return _fit_for_a_header(value.strip())
    except ConfigError as fault:
        raise _failure(ConfigError, name, source, fault) from None


def _failure(kind: type[E], name: str, source: str, cause: object) -> E:
    """Tenants are not told where a secret is kept."""
    failure = f"cannot use the secret {name}"
    return kind(f"{failure} from {source}: {cause}").publicly(f"{failure}: {cause}")


def _patiently(name: str, source: str, read: Callable[[], bytes]) -> bytes:
    def once() -> bytes:
        try:
            return read()
        except Unavailable as fault:
            raise _failure(Unavailable, name, source, fault) from None

    silent = partial(_failure, Unavailable, name, source, "it does not answer; try again later")
    return Source("a secret's source", source, _usual_patience(), silent).request(once, source)


@cache
def _usual_patience() -> float:
    return Settings.load().redis_patience


def _fit_for_a_header(value: bytes) -> bytes:
    if not value:
        raise ConfigError("it is empty")
    if len(value) > MAX_BYTES:
        raise ConfigError("it is longer than 8 KiB, too long for a header")
    if any(byte < 0x20 or byte == 0x7F for byte in value):
        raise ConfigError("it must be one line without control characters, to fit a header")
    return value


def _from_env(variable: str) -> bytes:
    if variable not in os.environ:
        raise ConfigError("set its variable in the worker's environment")
    return os.fsencode(os.environ[variable])


def _from_file(path: str) -> bytes:
    try:
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ConfigError("it is not a regular file")
            raw = file.read(4 * MAX_BYTES)
        # A header may carry bytes that are not UTF-8, and they go as they are.
        return decode(raw, "surrogateescape").encode(errors="surrogateescape")
    except OSError as error:
        kind = ConfigError if error.errno in _MISNAMED else Unavailable
        raise kind(f"{error.strerror} on the worker") from None
    except UnicodeError:
        raise ConfigError("it is damaged or cut short; save it as UTF-8") from None


def _under(key: str, value: bytes) -> bytes:
    if not key:
        return value
    try:
        return str.encode(json.loads(value)[key])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise ConfigError(f"it is not a JSON object with text under {key!r}") from None
