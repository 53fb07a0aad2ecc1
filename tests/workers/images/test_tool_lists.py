import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.config.settings import Settings
from goldcage_workers.images import elf
from goldcage_workers.images.tool_lists import narrow
from goldcage_workers.runtimes.registry import DRIVERS, runtime_named
from tests.support.waiting import WAIT
from tests.workers.images import checks


@pytest.fixture(scope="module")
def only(cli):
    return lambda *tools: narrow(cli.store, cli.store.get("base"), tools)


@pytest.fixture(params=["gvisor", "bubblewrap", "gvisor-docker"])
def driver(request, monkeypatch):
    if request.param == "gvisor-docker":
        for name, value in request.getfixturevalue("dockerd").env.items():
            monkeypatch.setenv(name, value)
    return request.param


def programs(image):
    files = (path for path in image.rootfs.rglob("*") if not path.is_symlink() and path.is_file())
    parsed = ((path, elf.read(str(path))) for path in files)
    return sorted(path.name for path, found in parsed if found and not found.is_library)


def within(image, *argv):
    argv = ["unshare", f"--root={image.rootfs}", *argv]
    return subprocess.check_output(argv, env=dict(image.env), text=True)


def made_of(store, files):
    """An image of the given paths; bytes make a program, and text makes a link."""
    with store.staging() as folder:
        for name, content in files.items():
            (path := folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
                path.chmod(0o755)
            else:
                path.symlink_to(content)
        return store.install("made", folder / "root", {})


def test_the_listed_programs_are_the_only_ones(only):
    image = only("sort", "cut")
    assert programs(image) == sorted(os.listdir(image.rootfs / "usr/bin")) == ["cut", "sort"]
    assert (image.rootfs / "bin/sort").exists()
    assert not list(image.rootfs.glob("usr/lib/python*"))
    assert only("cut", "sort", "cut") is only("sort", "cut")


def test_no_path_and_no_loader_reaches_another_program(cli, only, driver):
    with closing(runtime_named(driver, Settings(home=cli.home))) as runtime:
        runtime.check()
        checks.only_cut_and_sort_exist(runtime, only("cut", "sort"))


def test_under_a_profile_the_csv_is_sorted_and_nothing_else_runs(cli, driver, policy, fleet, cage):
    risk = DRIVERS[driver].risk
    fleet.start_worker(risk, runtime=driver, warm=0, env={"GOLDCAGE_HOME": cli.home})

    def run(*argv):
        action = Action.command(argv, profile="csv-only", risk=risk, files={"in.csv": checks.CSV})
        return cage.run(action, wait=WAIT)

    result = run(*checks.SORT, "in.csv")
    assert (result.stdout, result.runtime) == (checks.SORTED, driver.partition("-")[0])
    assert run("rm", "in.csv").exit_code == 127


def test_tools_that_go_by_links_or_need_data_of_their_own_work(only):
    image = only("awk", "file", "bash", "/usr/bin/egrep", "sh", "grep", "date")
    assert programs(image) == ["bash", "dash", "date", "file", "grep", "mawk"]
    script = """
        awk 'BEGIN { print 6 * 7; system("rm /etc/hosts 2>&1") }' | egrep -o '42|not found'
        echo '%PDF-1.4' | file --brief --mime-type -
        TZ=Asia/Tokyo date -d @0 +%H
    """
    assert within(image, "bash", "-c", script) == "42\nnot found\napplication/pdf\n09\n"


@pytest.mark.parametrize(
    ("tool", "fault"),
    [
        ("gcc", "image 'base' has no tool 'gcc'"),
        ("/etc/passwd", "has no tool '/etc/passwd'"),
        ("egrep", "'egrep' is a script that needs '/bin/sh'; add that"),
    ],
)
def test_a_list_that_cannot_be_honoured_is_refused(only, tool, fault):
    with pytest.raises(InvalidAction, match=fault):
        only("cut", tool)


def test_a_program_that_is_also_every_other_must_be_listed_by_its_own_name(store):
    whole = b"\x7fELF BusyBox is a multi-call binary"
    image = made_of(store, {"bin/busybox": whole, "bin/cut": "busybox", "bin/sort": whole})
    for tool in ("cut", "sort"):
        with pytest.raises(InvalidAction, match=f"'{tool}' is part of busybox"):
            narrow(store, image, [tool])
    kept = narrow(store, image, ["cut", "busybox"])
    assert sorted(os.listdir(kept.rootfs / "bin")) == ["busybox", "cut"]


def test_an_images_links_bring_in_neither_the_hosts_files_nor_its_own_programs(store, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    real = Path(shutil.which("true")).read_bytes()
    links = {"etc/out": str(tmp_path), "etc/all": "/", "etc/bin": "/bin", "etc/loop": "loop"}
    files = {"bin/true": real, "bin/rm": real, "usr/share/rm": real, "bin/host": "/usr/bin/env"}
    image = made_of(store, links | files)
    kept = narrow(store, image, ["true"])
    assert programs(kept) == ["true"]
    assert "secret" not in {name for _, _, names in os.walk(kept.rootfs) for name in names}
    with pytest.raises(InvalidAction, match="has no tool 'host'"):
        narrow(store, image, ["host"])
