import shutil

import pytest

from goldcage_core.config.settings import Settings
from goldcage_workers.runtimes.gvisor import runsc
from goldcage_workers.runtimes.registry import runtime_named
from tests.support.dockerd import Dockerd
from tests.workers.runtimes.gvisor.fakes import fake_runsc

ADVISED = ["--network=none", "--directfs=false", "--file-access-mounts=exclusive"]


@pytest.fixture
def odd_home(tmp_path):
    """A home of the test's own, so that whatever runs in it was started by the test."""
    folder = tmp_path / "a home, with: marks"
    folder.mkdir()
    (folder / "images").symlink_to(Settings.load().home / "images")
    return folder


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    gvisor = str(runsc.find(Settings.load().home).path)
    runc = shutil.which("runc", path="/usr/sbin:/usr/bin")
    folder = tmp_path_factory.mktemp("runtimes")
    disguised = folder / "disguised"
    disguised.write_text(
        f'#!/bin/sh\ncase $1 in --version|flags) exec {gvisor} $1;; esac\nexec {runc} "$@"\n'
    )
    disguised.chmod(0o755)
    runtimes = {
        "runsc": {"path": gvisor, "runtimeArgs": ADVISED},
        "stock": {"path": gvisor, "runtimeArgs": ["--network=none"]},
        "host-stack": {"path": gvisor, "runtimeArgs": ["--network=host"]},
        "no-cgroups": {"path": gvisor, "runtimeArgs": [*ADVISED, "--ignore-cgroups"]},
        "plain": {"path": runc},
        "disguised": {"path": str(disguised)},
        "old": {"path": str(fake_runsc(folder, "0.0~20221219.0"))},
    }
    with Dockerd(runtimes) as started:
        yield started


@pytest.fixture
def dockerd(daemon, monkeypatch):
    for name, value in daemon.env.items():
        monkeypatch.setenv(name, value)
    return daemon


@pytest.fixture
def opened(odd_home):
    """Opens a runtime by its driver's name, and closes it afterwards."""
    runtimes = []

    def open_one(driver):
        runtimes.append(runtime_named(driver, Settings(home=odd_home)))
        return runtimes[-1]

    yield open_one
    for runtime in runtimes:
        runtime.close()
    assert list(odd_home.glob("run/*/*")) == []
