"""Gets Firecracker and its jailer: from the makers' release, or from where the operator says."""

import hashlib
import http.client
import io
import re
import subprocess
import tarfile
import tempfile
import urllib.error
import urllib.parse
import urllib.request
import zlib
from pathlib import Path, PurePosixPath

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from goldcage_core.errors import HostError
from goldcage_core.explain import quote

VERSION = "1.16.1"
OLDEST = (1, 12)
ARCHIVE = f"firecracker-v{VERSION}-x86_64.tgz"
MAKERS = f"https://github.com/firecracker-microvm/firecracker/releases/download/v{VERSION}/"
PINNED = {
    "1.12.1": "0a75e67ef6e4c540a2cf248b06822b0be9820cbba9fe19f9e0321200fe76ff6b",
    "1.16.1": "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
}
"""SHA-256 of the makers' x86-64 archives."""
PROGRAMS = ("firecracker", "jailer")
MAX_BYTES = 128 << 20
_PROGRAM = re.compile(r"(firecracker|jailer)(-v[\d.]+-x86_64)?")


def fetch(source: str | None, sha256: str | None) -> dict[str, bytes]:
    """Returns Firecracker and the jailer, by name.

    An archive must have a pinned hash, or `sha256`; loose files are trusted.
    """
    source = (source or MAKERS).strip()
    if sha256 is not None:
        sha256 = sha256.strip().lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise HostError(f"--firecracker-sha256 must be 64 hex digits, not {quote(sha256)}")
    if "://" in source:
        return _unpack(_download(source), sha256)
    path = Path(source)
    if (path / ARCHIVE).is_file():
        path /= ARCHIVE
    if not path.is_dir():
        return _unpack(_read(path), sha256)
    if sha256:
        raise HostError(f"--firecracker-sha256 checks an archive, but {path} is a folder")
    found = {m[1]: _read(f) for f in sorted(path.iterdir()) if (m := _PROGRAM.fullmatch(f.name))}
    return _both(found, str(path))


def version_of(programs: dict[str, bytes], scratch: Path) -> str:
    """Runs both programs to learn their version, which must be one and the same."""
    versions = set()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name, content in programs.items():
            path = Path(folder, name)
            path.write_bytes(content)
            path.chmod(0o700)
            try:
                said = subprocess.run([path, "--version"], capture_output=True, timeout=60).stdout
            except (OSError, subprocess.TimeoutExpired):
                said = b""
            match = re.match(rb"(?i)%s v(\d+\.\d+\.\d+)" % name.encode(), said)
            if not match:
                raise HostError(f"that {name} does not run here; use the makers' x86-64 build")
            versions.add(match[1].decode())
    if len(versions) > 1:
        raise HostError(f"firecracker and jailer must be of one version, not {sorted(versions)}")
    version = versions.pop()
    if tuple(map(int, version.split("."))) < OLDEST:
        raise HostError(f"Firecracker {version} is too old; use 1.12 or later")
    return version


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _bounded(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise HostError(
            f"cannot read {path}: {error.strerror}; "
            "--firecracker-from takes a folder, a release archive or an address"
        ) from None


def _download(address: str) -> bytes:
    try:
        parts = urllib.parse.urlsplit(address)
    except ValueError:
        parts = urllib.parse.urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise HostError("--firecracker-from takes an http or https address with no password in it")
    if not parts.path.endswith((".tgz", ".tar.gz")):
        parts = parts._replace(path=f"{parts.path.rstrip('/')}/{ARCHIVE}")
    # A presigned address keeps its secret in the query.
    shown = parts._replace(query="").geturl()
    retrying = Retrying(
        retry=retry_if_exception(_passing),
        stop=stop_after_attempt(3),
        wait=wait_exponential(0.5),
        reraise=True,
    )
    try:
        return _bounded(retrying(_get, parts.geturl()), shown)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = "not a valid address" if isinstance(error, http.client.InvalidURL) else error
        raise HostError(
            f"cannot download {shown}: {getattr(cause, 'reason', cause)}; "
            "fetch it another way and pass it with --firecracker-from"
        ) from None


def _get(address: str) -> bytes:
    with urllib.request.urlopen(address, timeout=30) as reply:
        content: bytes = reply.read(MAX_BYTES + 1)
        if reply.length and len(content) <= MAX_BYTES:
            raise ConnectionResetError("the download was cut short")
        return content


def _passing(error: BaseException) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= 500
    return isinstance(error, OSError | http.client.IncompleteRead)


def _bounded(content: bytes, origin: str) -> bytes:
    if len(content) > MAX_BYTES:
        raise HostError(f"{origin} is over {MAX_BYTES >> 20} MiB; is it a Firecracker release?")
    return content


def _unpack(archive: bytes, sha256: str | None) -> dict[str, bytes]:
    digest = hashlib.sha256(archive).hexdigest()
    if digest not in ([sha256] if sha256 else PINNED.values()):
        wanted = "the one given" if sha256 else f"that of Firecracker {' or '.join(PINNED)}"
        raise HostError(
            f"the archive's SHA-256 is {digest}, not {wanted}, so nothing was installed; "
            "for another release, pass its published hash as --firecracker-sha256"
        )
    found = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            for member in tar:
                match = _PROGRAM.fullmatch(PurePosixPath(member.name).name)
                if match and member.isfile() and (file := tar.extractfile(member)):
                    found[match[1]] = _bounded(file.read(MAX_BYTES + 1), match[1])
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        raise HostError("the archive is not a .tgz; give one of Firecracker's releases") from None
    return _both(found, "the archive")


def _both(found: dict[str, bytes], origin: str) -> dict[str, bytes]:
    for name in PROGRAMS:
        if name not in found:
            raise HostError(f"{origin} holds no {name}; both firecracker and jailer are needed")
    return found
