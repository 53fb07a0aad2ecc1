"""Set-up against real apt, with a package archive of the test's own on loopback."""

import functools
import hashlib
import http.server
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_infra.setup import alone, runsc
from goldcage_infra.setup.apt import network_configuration, private_apt
from goldcage_infra.setup.progress import complaint
from goldcage_workers.images.store import ImageStore
from tests.support.processes import descendants, named, wait_until_gone
from tests.workers.runtimes.gvisor.fakes import fake_runsc

RELEASE = platform.freedesktop_os_release()["VERSION_CODENAME"]
# Far in the future, so that the runsc on PATH is never the newest.
OLD, NEW, NEWEST = "0.0~20900101.0", "0.0~20910101.0", "20920101.0"
TOO_OLD = "0.0~20221219.0"
SETUP = [sys.executable, "-m", "goldcage_infra", "setup"]

pytestmark = pytest.mark.needs_setup  # Only root may hand apt its folder for downloads.


class Archive:
    def __init__(self, folder):
        self.folder, self.sources = folder / "archive", folder / "sources.list.d"
        self.config = folder / "apt.conf"
        self.sources.mkdir()
        self.config.write_text(
            f'Dir::Etc::sourcelist "/dev/null"; Dir::Etc::sourceparts "{self.sources}";\n'
            'Acquire::http::Proxy::127.0.0.1 "DIRECT";\n'
        )
        self.requests = []
        self.hold = lambda: None
        archive = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                archive.requests.append(self.path)
                archive.hold()
                super().do_GET()

            def log_message(self, *_):
                pass

        handler = functools.partial(Handler, directory=self.folder)
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def trust_unsigned(self):
        with self.config.open("a") as config:
            config.write('Acquire::AllowInsecureRepositories "true";\n')
            config.write('APT::Get::AllowUnauthenticated "true";\n')

    def publish(self, suite, version, *, origin="Debian", listed=True, works=True, helpers=False):
        tree = self.folder / f"tree-{suite}"
        control = (
            f"Package: runsc\nVersion: {version}\nArchitecture: all\n"
            "Maintainer: Goldcage\nDescription: prints its version\n"
        )
        script = f"#!/bin/sh\necho runsc version {version}\nexit {int(not works)}\n"
        for name, text in {"DEBIAN/control": control, "usr/bin/runsc": script}.items():
            (tree / name).parent.mkdir(parents=True, mode=0o755)
            (tree / name).write_text(text)
            (tree / name).chmod(0o755)
        if helpers:
            (tree / "usr/bin/gvisor-bin").mkdir(mode=0o755)
        deb = self.folder / f"{suite}.deb"
        subprocess.run(["dpkg-deb", "--build", tree, deb], check=True, capture_output=True)
        arch = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
        index = self.folder / "dists" / suite / f"main/binary-{arch}/Packages"
        index.parent.mkdir(parents=True)
        index.write_text(
            f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256(deb)}\n"
        )
        (index.parents[2] / "Release").write_text(
            f"Origin: {origin}\nSuite: {suite}\nCodename: {suite}\nArchitectures: {arch}\n"
            "Components: main\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nSHA256:\n"
            f" {sha256(index)} {index.stat().st_size} main/binary-{arch}/Packages\n"
        )
        if listed:
            line = f"deb [trusted=yes] {self.url} {suite} main\n"
            (self.sources / f"{suite}.list").write_text(line)


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def put_on_path(folder, version, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    fake_runsc(folder, version)


@pytest.fixture
def archive(tmp_path, monkeypatch):
    archive = Archive(tmp_path)
    monkeypatch.setenv("APT_CONFIG", str(archive.config))
    put_on_path(tmp_path / "path", "release-20240729.0", monkeypatch)
    archive.publish(RELEASE, OLD)
    threading.Thread(target=archive.server.serve_forever, args=(0.01,), daemon=True).start()
    yield archive
    archive.server.shutdown()
    archive.server.server_close()


def chosen(home):
    with private_apt() as apt:
        runsc.install(home, apt)
    return subprocess.check_output([home / "bin/runsc"], text=True).split()[-1]


def test_backports_are_used_without_touching_the_hosts_sources(archive, tmp_path):
    archive.publish(f"{RELEASE}-backports", NEW, origin="Debian Backports", listed=False)
    archive.trust_unsigned()
    before = {path: path.read_text() for path in archive.sources.iterdir()}
    assert chosen(tmp_path) == NEW
    assert {path: path.read_text() for path in archive.sources.iterdir()} == before


def test_backports_that_the_host_lists_already_are_used_as_listed(archive, tmp_path, capsys):
    archive.publish(f"{RELEASE}-backports", NEW, origin="Debian Backports")
    assert chosen(tmp_path) == NEW
    assert "goldcage:" not in capsys.readouterr().err


def test_backports_that_are_not_signed_are_passed_over(archive, tmp_path, capsys):
    archive.publish(f"{RELEASE}-backports", NEW, listed=False)
    assert chosen(tmp_path) == OLD
    assert "not signed" in capsys.readouterr().err


def test_a_runsc_that_does_not_run_is_passed_over(archive, tmp_path):
    archive.publish("other", NEWEST, origin="Other", works=False)
    assert chosen(tmp_path) == OLD


def test_another_vendors_runsc_counts_but_only_debian_makes_the_image(archive, tmp_path):
    archive.publish("other", NEWEST, origin="Other")
    assert chosen(tmp_path) == NEWEST
    with private_apt() as apt:
        assert [source.suite for source in apt.debian_sources()] == [RELEASE]


def test_broken_sources_are_named_and_left_out(archive, tmp_path, capsys):
    (archive.sources / "garbled.list").write_text("deb\nnonsense\n")
    (archive.sources / "gone.list").write_text(f"deb {archive.url} gone main\n")
    assert chosen(tmp_path) == OLD
    said = capsys.readouterr().err
    assert "garbled.list" in said
    assert "gone" in said


def test_with_no_source_the_runsc_on_path_is_taken(archive, tmp_path):
    (archive.sources / f"{RELEASE}.list").unlink()
    with private_apt() as apt:
        runsc.install(tmp_path, apt)
    assert (tmp_path / "bin/runsc").samefile(shutil.which("runsc"))


def test_with_no_runsc_anywhere_the_mend_is_given(archive, tmp_path, monkeypatch):
    (archive.sources / f"{RELEASE}.list").unlink()
    with private_apt() as apt:
        monkeypatch.setattr(shutil, "which", lambda _: None)
        with pytest.raises(HostError, match="apt-get update"):
            runsc.install(tmp_path, apt)


def test_setup_replaces_a_runsc_that_is_too_old(archive, tmp_path):
    (tmp_path / "images").symlink_to(Settings.load().home / "images")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/runsc").symlink_to(fake_runsc(tmp_path / "old", TOO_OLD))
    env = os.environ | {"GOLDCAGE_HOME": str(tmp_path)}
    done = subprocess.run(SETUP, env=env, capture_output=True, text=True, check=True)
    assert "20221219, which is too old" in done.stderr
    assert OLD in subprocess.check_output([tmp_path / "bin/runsc"], text=True)


def test_an_undated_build_never_passes_for_newer_than_a_release(archive, tmp_path):
    (archive.sources / f"{RELEASE}.list").unlink()
    archive.publish("other", "20250106.0", origin="Other")
    fake_runsc(tmp_path / "path", "VERSION_MISSING", flags=["app-huge-pages"])
    assert chosen(tmp_path) == "20250106.0"


@pytest.mark.parametrize(
    ("risk", "configured", "code"), [("medium", False, 1), ("medium", True, 0), ("low", False, 0)]
)
def test_setup_fails_for_want_of_a_runsc_only_if_it_is_needed(
    archive, tmp_path, risk, configured, code
):
    (tmp_path / "images").symlink_to(Settings.load().home / "images")
    (archive.sources / f"{RELEASE}.list").unlink()
    archive.publish("other", TOO_OLD, origin="Other")
    fake_runsc(tmp_path / "path", TOO_OLD)
    own = fake_runsc(tmp_path / "own", NEW) if configured else ""
    env = os.environ | {"GOLDCAGE_HOME": str(tmp_path), "GOLDCAGE_GVISOR_RUNSC": str(own)}
    done = subprocess.run([*SETUP, "--risk", risk], env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert configured or "20240729 or later that works here" in done.stderr


def test_with_only_runscs_that_are_too_old_the_mend_is_given(archive, tmp_path, monkeypatch):
    (archive.sources / f"{RELEASE}.list").unlink()
    archive.publish("other", TOO_OLD, origin="Other")
    put_on_path(tmp_path / "path", TOO_OLD, monkeypatch)
    with pytest.raises(HostError, match=r"20240729 or later.*backports.*on PATH"):
        chosen(tmp_path)
    assert not (tmp_path / "bin/runsc").exists()
    assert "/other.deb" not in archive.requests


@pytest.mark.parametrize(("mode", "version"), [(0o755, NEWEST), (0o700, OLD)])
def test_a_runsc_with_helpers_is_taken_only_into_a_home_that_all_may_enter(archive, mode, version):
    archive.publish("other", NEWEST, origin="Other", helpers=True)
    with tempfile.TemporaryDirectory() as home:  # pytest's own folders are closed.
        Path(home).chmod(mode)
        with alone(Path(home)):
            assert chosen(Path(home)) == version


def test_the_hosts_proxy_reaches_the_image_build(archive):
    assert 'Acquire::http::Proxy::127.0.0.1 "DIRECT";' in network_configuration()


def test_a_password_in_an_address_is_not_shown():
    output = "Reading\nE: Failed to fetch http://me:hunter2@localhost/x\nE: giving up\n"
    assert complaint(output) == "Failed to fetch http://localhost/x"


def test_a_second_setup_fetches_nothing(archive, tmp_path):
    for part in ("bin", "images"):
        (tmp_path / part).symlink_to(Settings.load().home / part)
    subprocess.run(SETUP, env=os.environ | {"GOLDCAGE_HOME": str(tmp_path)}, check=True)
    assert archive.requests == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_setup_stopped_midway_leaves_nothing_and_lets_the_next_in(archive, tmp_path, ending):
    home = tmp_path / "home"
    building, release = threading.Event(), threading.Event()

    def hold_the_image_build():
        if (home / "images/staging").exists():
            building.set()
            release.wait()

    archive.hold = hold_the_image_build
    start = functools.partial(
        subprocess.Popen,
        SETUP,
        env=os.environ | {"GOLDCAGE_HOME": str(home)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with start() as first:
        try:
            assert building.wait(120)
            builders = descendants(first)
            assert named(builders, "mmdebstrap")
            second = start()
            assert "waiting for another set-up" in second.stderr.readline()
            first.send_signal(ending)
            wait_until_gone(builders)
            assert "Traceback" not in first.communicate()[1]
        finally:
            release.set()
    # The second gets as far as the build, which this archive cannot supply.
    assert "goldcage: cannot build the base image: " in second.communicate()[1]
    assert ImageStore(home).names() == []
    assert list((home / "images/staging").iterdir()) == []
    assert str(home) not in Path("/proc/mounts").read_text()
