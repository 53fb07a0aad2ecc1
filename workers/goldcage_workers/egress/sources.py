"""Reads a secret's value. No message here may hold any part of one."""

import json
import os
import stat
import threading
from contextlib import closing
from time import monotonic

from goldcage_core.config.text_files import decode
from goldcage_core.errors import ConfigError

MAX_BYTES = 8192
AWS_KEPT_SECONDS = 60.0

_aws_lock = threading.Lock()
_aws_kept: dict[str, tuple[float, bytes]] = {}


class _Unreadable(Exception):
    pass


def read_secret(name: str, source: str) -> bytes:
    scheme, _, place = source.partition(":")
    try:
        value = {"env": _from_env, "file": _from_file, "aws": _from_aws}[scheme](place).strip()
        if not value:
            raise _Unreadable("it is empty")
        if len(value) > MAX_BYTES:
            raise _Unreadable("it is longer than 8 KiB, too long for a header")
        if any(byte < 0x20 or byte == 0x7F for byte in value):
            raise _Unreadable("it must be one line without control characters, to fit a header")
    except _Unreadable as fault:
        raise ConfigError(f"cannot use the secret {name} from {source}: {fault}") from None
    return value


def _from_env(variable: str) -> bytes:
    if variable not in os.environ:
        raise _Unreadable("set that variable in the worker's environment")
    return os.fsencode(os.environ[variable])


def _from_file(path: str) -> bytes:
    try:
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise _Unreadable("it is not a regular file")
            raw = file.read(4 * MAX_BYTES)
        # A header may carry bytes that are not UTF-8, and they go as they are.
        return decode(raw, "surrogateescape").encode(errors="surrogateescape")
    except OSError as error:
        raise _Unreadable(f"{error.strerror} on the worker") from None
    except UnicodeError:
        raise _Unreadable("it is damaged or cut short; save it as UTF-8") from None


def _from_aws(place: str) -> bytes:
    secret_id, _, key = place.partition("#")
    until, value = _aws_kept.get(secret_id, (0.0, b""))
    if monotonic() >= until:
        value = _fetch(secret_id)
        _aws_kept[secret_id] = monotonic() + AWS_KEPT_SECONDS, value
    if not key:
        return value
    try:
        return str.encode(json.loads(value)[key])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _Unreadable(f"it is not a JSON object with text under {key!r}") from None


def _fetch(secret_id: str) -> bytes:
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError, NoRegionError
    except ImportError:
        raise _Unreadable("install goldcage[aws] on the worker") from None

    arn = secret_id.split(":")
    region = arn[3] if arn[0] == "arn" and len(arn) > 3 else os.environ.get("AWS_REGION")
    config = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 3})
    try:
        with _aws_lock:  # A session is not thread-safe; its clients are.
            client = boto3.client("secretsmanager", region_name=region or None, config=config)
        with closing(client):
            found = client.get_secret_value(SecretId=secret_id)
    except NoRegionError:
        raise _Unreadable("set AWS_REGION on the worker, or give the secret's ARN") from None
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "an error")
        raise _Unreadable(
            f"Secrets Manager answered {code}; check the name, the region, and that the worker "
            "may call secretsmanager:GetSecretValue"
        ) from None
    except (BotoCoreError, ValueError) as error:
        raise _Unreadable(
            f"Secrets Manager could not be asked ({type(error).__name__}); "
            "check the worker's AWS credentials and network"
        ) from None
    return bytes(
        found["SecretString"].encode() if "SecretString" in found else found["SecretBinary"]
    )
