"""Getting Firecracker, from a local server. Scripts that tell a version stand in for it."""

import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_infra.setup.firecracker import install, release
from goldcage_workers.runtimes.firecracker.installation import Installation
from tests.lab import parts


def programs(version=release.VERSION):
    return {
        name: f"#!/bin/sh\necho {name.title()} v{version}\n".encode() for name in release.PROGRAMS
    }


def packed(files):
    """Laid out as the makers' archives are."""
    suffix = f"v{release.VERSION}-x86_64"
    named = {f"{name}-{suffix}": content for name, content in files.items()}
    named[f"firecracker-{suffix}.debug"] = b"symbols"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in named.items():
            member = tarfile.TarInfo(f"release-{suffix}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


ARCHIVE = packed(programs())
SHA256 = hashlib.sha256(ARCHIVE).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "busy" or self.path != f"/{release.ARCHIVE}":
            return self.send_error(503 if fault else 404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.archive)))
        self.end_headers()
        return self.wfile.write(self.server.archive[: 20 if fault == "cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Plays the makers' site, with its archive's hash pinned."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.archive, server.faults, server.requests = ARCHIVE, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(release, "MAKERS", server.url)
        monkeypatch.setitem(release.PINNED, release.VERSION, SHA256)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.mark.needs_setup
def test_setup_installs_the_release_and_debians_kernel(server, tmp_path):
    install(Settings(home=tmp_path), say=print)
    installed = Installation.load(tmp_path)
    assert installed.firecracker_version == release.VERSION
    assert (installed.folder / "jailer").read_bytes() == programs()["jailer"]
    assert (installed.folder / "vmlinux").read_bytes().startswith(b"\x7fELF")
    assert b"vmw_vsock_virtio_transport.ko" in (installed.folder / "initramfs").read_bytes()
    assert installed.kernel.startswith("linux-image-")


def test_an_archive_with_another_hash_is_neither_run_nor_installed(server, tmp_path):
    server.archive = packed(dict.fromkeys(programs(), f"#!/bin/sh\n>{tmp_path}/ran".encode()))
    with pytest.raises(HostError, match=r"SHA-256 is .* nothing was installed"):
        install(Settings(home=tmp_path), say=print)
    assert [path.name for path in tmp_path.rglob("*")] == ["firecracker"]


def test_a_download_outlasts_a_busy_server_and_a_cut(server):
    server.faults = ["busy", "cut"]
    assert release.fetch(None, None) == programs()


def test_a_wrong_address_is_asked_once_and_its_query_is_not_shown(server):
    with pytest.raises(HostError, match=r"cannot download.*Not Found") as caught:
        release.fetch(f"{server.url}other.tgz?signature=secret", None)
    assert server.requests == 1
    assert "secret" not in str(caught.value)


def test_an_oversized_download_is_refused(server, monkeypatch):
    monkeypatch.setattr(release, "MAX_BYTES", 10)
    with pytest.raises(HostError, match="is over"):
        release.fetch(None, None)


def test_the_operator_may_give_an_address_an_archive_or_a_folder(server, tmp_path):
    (tmp_path / release.ARCHIVE).write_bytes(ARCHIVE)
    (tmp_path / "loose").mkdir()
    for name, content in programs().items():
        (tmp_path / "loose" / name).write_bytes(content)
    sources = [server.url.rstrip("/"), server.url + release.ARCHIVE]
    for source in [*sources, tmp_path, tmp_path / release.ARCHIVE, tmp_path / "loose"]:
        assert release.fetch(str(source), None) == programs()


def test_another_release_needs_its_hash(tmp_path):
    path = tmp_path / "newer.tgz"
    path.write_bytes(ARCHIVE)
    for wrong in (None, "0" * 64):
        with pytest.raises(HostError, match="SHA-256 is"):
            release.fetch(str(path), wrong)
    assert release.fetch(str(path), f" sha256:{SHA256.upper()}\r\n") == programs()


@pytest.mark.parametrize(
    ("source", "sha256", "complaint"),
    [
        ("{}/missing", None, "cannot read"),
        ("{}", None, "holds no firecracker"),
        ("{}", "0" * 64, "is a folder"),
        ("{}", "abc", "64 hex digits"),
        ("{}/notes", hashlib.sha256(b"notes").hexdigest(), "not a .tgz"),
        ("file://{}", None, "http or https"),
        ("http://[", None, "http or https"),
    ],
)
def test_a_bad_source_is_explained(tmp_path, source, sha256, complaint):
    (tmp_path / "notes").write_bytes(b"notes")
    with pytest.raises(HostError, match=complaint):
        release.fetch(source.format(tmp_path), sha256)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (programs("1.9.1"), "too old"),
        (programs() | {"jailer": programs("1.12.0")["jailer"]}, "one version"),
        (programs() | {"jailer": b"\0"}, "does not run here"),
    ],
)
def test_programs_that_cannot_serve_are_refused(tmp_path, given, complaint):
    with pytest.raises(HostError, match=complaint):
        release.version_of(given, tmp_path)


def test_the_lab_refuses_a_wheel_with_other_binaries(tmp_path):
    with zipfile.ZipFile(tmp_path / "wheel", "w") as wheel:
        for name, content in programs().items():
            wheel.writestr(f"{parts.WHEEL_FOLDER}/{name}", content)
    with pytest.raises(HostError, match="pinned hash"):
        parts.from_wheel(tmp_path / "wheel")
