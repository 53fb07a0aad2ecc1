"""A store in a bucket. The endpoint, region and credentials are boto3's own settings."""

import base64
import hashlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from goldcage_core import aws_faults
from goldcage_core.errands import progress
from goldcage_core.errors import ConfigError, GoldcageError, Unavailable
from goldcage_core.objectstore.base import CHUNK, LAYOUT, Listed, Missing, ObjectStore, T

PART = 8 << 20
"""Bytes of an upload that are sent, and so held, at a time."""
STEP = 1 << 16
"""Bytes of a download between two signs of progress."""
DRAIN = 1 << 20
"""Bytes a second at which an upload may be leaving the kernel's buffers, where none can see it."""
SECONDS_A_PART = 0.5
"""What a server may take, in silence, to join the parts of an upload."""

_CONFIG = Config(
    connect_timeout=3,
    read_timeout=20,
    max_pool_connections=64,
    retries={"total_max_attempts": 1},
    # Many compatible servers lack the newer checksums. Content-MD5 is sent instead.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class _Taken(GoldcageError):
    """The key holds something already."""


class _PastTheEnd(GoldcageError):
    """The key holds none of the bytes that were asked for."""


class _Moving(io.BytesIO):
    """The body of one try at an upload, which tells of its progress as it is sent."""

    def read(self, size: int | None = -1, /) -> bytes:
        progress()
        return super().read(size)


class S3Store(ObjectStore):
    """A store in an S3 bucket."""

    def __init__(self, url: str, seconds: float) -> None:
        super().__init__(url, seconds)
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/{LAYOUT}/".lstrip("/")
        self._connecting = threading.Lock()
        self._made: tuple[int, Any] | None = None
        self._reached = False

    def put(self, key: str, content: Iterable[bytes], *, replace: bool = False) -> None:
        once = {} if replace else {"IfNoneMatch": "*"}
        parts = _parts(content)
        first = next(parts, b"")
        with suppress(_Taken):
            if len(first) < PART:
                self._call("put_object", Key=self._prefix + key, **_body(first), **once)
            else:
                self._put_in_parts(key, chain([first], parts), once)

    def get(self, key: str, span: range | None = None) -> Iterator[bytes]:
        offset, left, last = (0, -1, "") if span is None else (span.start, len(span), span.stop - 1)
        # A try takes the open reply for its own, as one that was left may still be reading it.
        opened: list[tuple[Any, int]] = []

        def read(at: int, opened: list[tuple[Any, int]]) -> tuple[bytes, Any, int]:
            """Reads a piece, from a new reply after a fault. Gives that, and what it has left."""
            try:
                body, left = opened.pop()
            except IndexError:
                rest = {"Range": f"bytes={at}-{last}"} if at or span else {}
                reply = self._client().get_object(
                    Bucket=self._bucket, Key=self._prefix + key, **rest
                )
                body, left = reply["Body"], reply["ContentLength"]
            data = bytearray()
            try:
                progress()
                while len(data) < min(left, CHUNK):
                    if not (step := body.read(min(STEP, CHUNK - len(data)))):
                        raise EOFError
                    data += step
                    progress()
            except BaseException:  # The HTTP library's own errors come through too.
                body.close()
                if not data:
                    raise self._unreachable("a download was cut") from None
                return bytes(data), None, left - len(data)
            return bytes(data), body, left - len(data)

        try:
            while left:
                data, body, left = self._do(partial(read, offset, opened), key)
                offset, opened = offset + len(data), [(body, left)] if body else []
                if data:
                    yield data
        except _PastTheEnd:
            if span is None:
                raise self._unreachable("a file shrank as it was read") from None
        finally:
            with suppress(IndexError):
                opened.pop()[0].close()

    def list(self, folder: str) -> Iterator[Listed]:
        onward = {"ContinuationToken": "NextContinuationToken"}
        for each in self._pages("list_objects_v2", folder, "Contents", onward):
            yield Listed(each["Key"].removeprefix(self._prefix), each["ETag"])

    def remove(self, folder: str) -> None:
        onward = {"KeyMarker": "NextKeyMarker", "UploadIdMarker": "NextUploadIdMarker"}
        for each in [*self._pages("list_multipart_uploads", folder, "Uploads", onward)]:
            with suppress(Missing):
                self._call("abort_multipart_upload", Key=each["Key"], UploadId=each["UploadId"])
        for key, _ in [*self.list(folder)]:
            with suppress(Missing):
                self._call("delete_object", Key=self._prefix + key)

    def _put_in_parts(self, key: str, parts: Iterable[bytes], once: dict[str, str]) -> None:
        upload = {"Key": self._prefix + key}
        upload["UploadId"] = self._call("create_multipart_upload", **upload)["UploadId"]
        try:
            sent = []
            for number, part in enumerate(parts, 1):
                reply = self._call("upload_part", PartNumber=number, **upload, **_body(part))
                sent.append({"PartNumber": number, "ETag": reply["ETag"]})
            try:
                whole = {"MultipartUpload": {"Parts": sent}, **upload, **once}
                self._call("complete_multipart_upload", len(sent) * SECONDS_A_PART, **whole)
            except Missing:  # An earlier try may have completed it, and lost its reply.
                next(self.get(key))
        except BaseException:
            self.source.tidy(partial(self._send, "abort_multipart_upload", upload), key)
            raise

    def _pages(self, call: str, folder: str, field: str, onward: dict[str, str]) -> Iterator[Any]:
        # Not boto3's paginator, which cannot repeat the one page that failed.
        place: dict[str, str] = {}
        while True:
            page = self._call(call, Prefix=self._prefix + folder, **place)
            yield from page.get(field, ())
            if not page.get("IsTruncated"):
                return
            place = {name: page[given] for name, given in onward.items() if page.get(given)}

    def _call(self, name: str, slow: float = 0, /, **arguments: object) -> Any:
        if isinstance(body := arguments.get("Body"), bytes):
            slow = len(body) / DRAIN
        subject = str(arguments.get("Key") or arguments.get("Prefix"))
        return self._do(partial(self._send, name, arguments), subject, slow)

    def _send(self, name: str, arguments: Mapping[str, Any]) -> Any:
        body = {"Body": _Moving(arguments["Body"])} if "Body" in arguments else {}
        return getattr(self._client(), name)(Bucket=self._bucket, **{**arguments, **body})

    def _client(self) -> Any:
        with self._connecting:
            if not self._made or self._made[0] != os.getpid():
                try:
                    self._made = os.getpid(), boto3.Session().client("s3", config=_CONFIG)
                except ValueError:
                    raise ConfigError("the S3 endpoint is no URL; mend AWS_ENDPOINT_URL") from None
            return self._made[1]

    def _do(self, work: Callable[[], T], key: str, slow: float = 0) -> T:
        def once() -> T:
            try:
                value = work()
            except exceptions.ClientError as error:
                raise self._refusal(error) from None
            except exceptions.BotoCoreError as error:
                raise self._fault(error) from None
            except RuntimeError as error:
                if not aws_faults.expired(error):
                    raise
                raise self._expired() from None
            self._reached = True
            return value

        return self._request(once, key, slow)

    def _refusal(self, error: Any) -> GoldcageError:
        code, status = aws_faults.answer_in(error)
        if code in ("NoSuchKey", "NoSuchUpload"):
            return self._missing()
        if status == 412:
            return _Taken()
        if status == 416:
            return _PastTheEnd()
        if aws_faults.expired(error):
            return self._expired()
        if aws_faults.passing(error):
            return self._unreachable(f"it answered {code}")
        if code == "NoSuchBucket":
            return ConfigError(
                f"the store {self.address} has no bucket; make it, or correct GOLDCAGE_STORE"
            )
        return ConfigError(
            f"the store {self.address} refused {error.operation_name} ({code}); "
            "check the AWS credentials, the region and what the role allows"
        )

    def _fault(self, error: Exception) -> GoldcageError:
        if isinstance(error, exceptions.NoCredentialsError):
            self._made = None
            # Where there were some before, their source is more likely away than gone.
            return (Unavailable if self._reached else ConfigError)(
                f"there are no AWS credentials for the store {self.address}; "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the host a role"
            )
        if aws_faults.untrusted(error):
            return ConfigError(
                f"the certificate of the store {self.address} is not trusted; set AWS_CA_BUNDLE"
            )
        if aws_faults.passing(error):
            return self._unreachable(type(error).__name__)
        cause = " ".join(str(error).split())
        return ConfigError(f"cannot use the store {self.address}: {cause}").publicly(
            f"cannot use the store ({type(error).__name__})"
        )

    def _expired(self) -> Unavailable:
        self._made = None  # A new session reads them afresh, wherever they are kept.
        return Unavailable(f"the credentials for the store {self.address} expired; renew them")

    def _unreachable(self, why: str) -> Unavailable:
        return Unavailable(
            f"cannot reach the store {self.address} ({why}); "
            "try again later, or correct AWS_ENDPOINT_URL"
        )


def _parts(content: Iterable[bytes]) -> Iterator[bytes]:
    """All of one size but the last, as some servers require."""
    buffer = bytearray()
    for data in content:
        buffer += data
        while len(buffer) >= PART:
            part = bytes(memoryview(buffer)[:PART])
            del buffer[:PART]
            yield part
    if buffer:
        yield bytes(buffer)


def _body(data: bytes) -> dict[str, object]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}
