"""Which runsc is used, which is refused, and how each release is driven."""

import json

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.gvisor import Gvisor, runsc
from goldcage_workers.runtimes.host.enclosures import Enclosure
from tests.support.cli import Cli
from tests.workers.runtimes.gvisor.fakes import fake_runsc

SETTING = "GOLDCAGE_GVISOR_RUNSC"
TOO_OLD = "runsc 20221219, which is too old: Goldcage needs 20240729 or later"


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    monkeypatch.delenv(SETTING, raising=False)


@pytest.mark.parametrize(
    ("version", "flags", "layout"),
    [
        ("0.0~20240729.0", [], {"erofs"}),
        ("release-20241210.0", [], {"erofs"}),
        ("release-20241217.0", [], {"erofs", "gofer"}),
        ("release-20260511.0", [], {"erofs", "gofer"}),
        ("release-20260520.0", [], {"gofer"}),
        ("release-20260615.0", [], {"gofer"}),
        ("release-20260622.0", [], {"erofs", "gofer"}),
        ("release-20260721.0", [], {"erofs", "gofer"}),
        ("release-20260727.0", [], {"erofs", "gofer", "namespace"}),
        ("release-20260817.0-70-g3c5eee17d", [], {"erofs", "gofer", "namespace"}),
        ("VERSION_MISSING", ["app-huge-pages"], {"gofer"}),
        (
            "VERSION_MISSING",
            ["app-huge-pages", "gofer-network-namespace value"],
            {"erofs", "gofer", "namespace"},
        ),
    ],
)
def test_each_release_gets_a_layout_that_it_can_run(
    request, home, shape, monkeypatch, version, flags, layout
):
    def note_the_launch(enclosure, command, **_):
        spec = json.loads((enclosure.folder / "config.json").read_text())
        seen["erofs"] = "dev.gvisor.spec.rootfs.type" in spec["annotations"]
        seen["gofer"] = any(mount["options"] == ["ro"] for mount in spec["mounts"])
        seen["namespace"] = "--gofer-network-namespace=new" in command
        assert "--directfs=false" in command

    seen = {}
    monkeypatch.setenv(SETTING, str(fake_runsc(home, version, flags)))
    monkeypatch.setattr(Enclosure, "spawn", note_the_launch)
    gvisor = request.getfixturevalue("gvisor")
    assert bool(gvisor.check()) == ("erofs" not in layout)
    with pytest.raises(SandboxStartError, match="no greeting"):
        gvisor.start(shape)
    assert {part for part, there in seen.items() if there} == layout


@pytest.mark.parametrize(
    ("name", "version", "why"),
    [
        ("runsc", "0.0~20221219.0", TOO_OLD),
        ("runsc", "release-20240722.0", "runsc 20240722, which is too old"),
        ("runsc", "VERSION_MISSING", "an undated runsc, which is too old"),
        ("runc", "1.1.5", "not gVisor's runsc"),
    ],
)
def test_a_program_that_is_not_a_supported_runsc_is_refused(
    tmp_path, monkeypatch, name, version, why
):
    program = fake_runsc(tmp_path / "bin", version, ["network value"], name)
    with pytest.raises(HostError, match=f"{why}.*; run `sudo goldcage setup`$"):
        runsc.find(tmp_path)
    monkeypatch.setenv(SETTING, str(program))
    with pytest.raises(HostError, match=f"{why}.*; correct {SETTING}, or unset it"):
        runsc.find(tmp_path)


def test_an_old_runsc_starts_no_sandbox_though_nobody_checked_it(home, shape, monkeypatch):
    monkeypatch.setenv(SETTING, str(fake_runsc(home, "0.0~20221219.0")))
    gvisor = Gvisor(Settings(home=home))
    with pytest.raises(SandboxStartError, match=TOO_OLD):
        gvisor.start(shape)
    gvisor.close()


def test_doctor_and_the_worker_refuse_an_old_runsc(tmp_path, redis_server):
    old = {SETTING: str(fake_runsc(tmp_path, "0.0~20221219.0"))}
    cli = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url, **old)
    [finding] = cli.json("doctor", "--runtime", "gvisor", code=1)["risks"]
    assert TOO_OLD in finding["problem"]
    assert TOO_OLD in cli("worker", "--risk", "medium", code=1).stderr.decode()


def test_a_missing_runsc_names_the_mend(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HostError, match="not installed; run `sudo goldcage setup`"):
        runsc.find(tmp_path)
    monkeypatch.setenv(SETTING, str(tmp_path / "absent"))
    with pytest.raises(HostError, match=f"unset {SETTING}"):
        runsc.find(tmp_path)


def test_helpers_in_a_closed_folder_name_the_mend(tmp_path):
    program = fake_runsc(tmp_path / "bin", "release-20260817.0")
    tmp_path.chmod(0o700)
    assert runsc.find(tmp_path).path == program
    (tmp_path / "bin/gvisor-bin").mkdir()
    with pytest.raises(HostError, match=f"cannot enter {tmp_path}.*chmod o\\+x"):
        runsc.find(tmp_path)


def test_a_found_runsc_keeps_its_release_when_the_link_moves(tmp_path):
    program = fake_runsc(tmp_path / "package", "0.0~20240729.0")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/runsc").symlink_to(program)
    assert runsc.find(tmp_path) == runsc.Runsc(program, 20240729)
