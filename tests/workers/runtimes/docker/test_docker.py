"""The Docker driver trusts no runtime's name, and leaves nothing in Docker."""

import sys
from pathlib import Path

import pytest

from goldcage_core.errors import HostError
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.docker.daemon import Daemon
from tests.support.processes import alive, mentioning, on_host
from tests.support.waiting import until
from tests.workers.runtimes.support import loop_devices
from tests.workers.support import Footprint, say


@pytest.fixture
def driver(dockerd, opened, monkeypatch):
    def with_runtime(name="runsc"):
        monkeypatch.setenv("GOLDCAGE_DOCKER_RUNTIME", name)
        return opened("gvisor-docker")

    return with_runtime


def left_in(dockerd):
    return dockerd.api.containers(all=True) + (dockerd.api.volumes()["Volumes"] or [])


def test_the_action_is_under_gvisor_and_docker_keeps_nothing(driver, dockerd, shape, odd_home):
    runtime = driver()
    assert runtime.check() == []
    sandbox = runtime.start(shape)
    footprint = Footprint(sandbox.enclosure.folder)
    assert "gVisor" in say(sandbox, "ls -l / && dmesg", "shell")
    [container] = dockerd.api.containers()
    assert dockerd.api.inspect_container(container)["LogPath"] == ""
    sandbox.destroy()
    sandbox.destroy()
    assert alive(footprint.processes) == left_in(dockerd) == []
    until(lambda: not loop_devices(odd_home), "the loop device to go")
    assert footprint.remains() == []


def test_dockers_mounts_do_not_grow_with_its_sandboxes(driver, dockerd, shape):
    """A recent runsc keeps one mount for all of Docker's containers, from the first."""

    def mounts():
        return Path(f"/proc/{daemon.pid}/mounts").read_text().splitlines()

    daemon, *_ = mentioning(on_host(), f"--config-file={dockerd.folder}/")
    runtime, before = driver(), len(mounts())
    for _ in range(2):
        sandbox = runtime.start(shape)
        assert len(mounts()) > before + 1
        sandbox.destroy()
    until(lambda: len(mounts()) <= before + 1, "the containers' mounts to go")


def test_closing_removes_the_containers(driver, dockerd, shape):
    runtime = driver()
    runtime.start(shape)
    assert left_in(dockerd)
    runtime.close()
    assert left_in(dockerd) == []


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("plain", "is not gVisor"),
        ("absent", "no runtime 'absent'.*runsc install"),
        ("old", "20221219, which is too old.*20240729 or later.*goldcage setup.*daemon.json"),
    ],
)
def test_a_runtime_that_is_not_a_supported_runsc_fails_the_check(driver, name, why):
    with pytest.raises(HostError, match=why):
        driver(name).check()


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("disguised", "is not gVisor"),
        ("host-stack", "host's network stack"),
        ("no-cgroups", "not in sight"),
    ],
)
def test_a_weaker_container_is_refused_whatever_it_is_called(driver, dockerd, shape, name, why):
    runtime = driver(name)
    runtime.check()
    with pytest.raises(SandboxStartError, match=why):
        runtime.start(shape)
    assert left_in(dockerd) == []


def test_flags_that_are_missing_are_advised(driver):
    first, second = driver("stock").check()
    assert "--directfs=false" in first
    assert "--file-access-mounts=exclusive" in second


def test_a_sweep_takes_only_the_containers_of_this_homes_dead(driver, dockerd, shape, odd_home):
    runtime, daemon = driver(), Daemon()
    live = runtime.start(shape)
    dead = odd_home / "run" / "gvisor-docker" / "00000000" / "000000000000"
    daemon.create(dead, ["/bin/true"], {}, {})
    foreign = daemon.create(odd_home.with_name("another") / "111111111111", ["/bin/true"], {}, {})
    try:
        assert runtime.sweep() == 1
        names = {one["Names"][0] for one in dockerd.api.containers(all=True)}
        assert names == {f"/goldcage-{live.id}", "/goldcage-111111111111"}
    finally:
        daemon.remove(foreign)
        daemon.close()


@pytest.mark.parametrize(
    ("url", "why"),
    [("unix://{}/none", "does not answer at unix://"), ("ssh://", "must be on this host")],
)
def test_a_daemon_out_of_reach_is_named(opened, monkeypatch, tmp_path, url, why):
    monkeypatch.setenv("GOLDCAGE_DOCKER_HOST", url.format(tmp_path))
    with pytest.raises(HostError, match=f"{why}.*GOLDCAGE_DOCKER_HOST"):
        opened("gvisor-docker").check()


def test_the_missing_extra_is_named(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "docker", None)
    with pytest.raises(HostError, match=r"goldcage\[docker\]"):
        driver().check()
