"""What gVisor makes of the EROFS files that images are packed into."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.objectstore import open_store
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.images import packed
from goldcage_workers.images.image import Manifest
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import push
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support.waiting import WAIT
from tests.workers.images import odd_tree
from tests.workers.images.test_erofs import pack
from tests.workers.support import say


@pytest.fixture
def copy_with(shape, tmp_path):
    """Gives a shape whose image has only these tools, and may be changed."""

    def copy(*tools):
        image = narrow(ImageStore(Settings.load().home), shape.image, tools)
        bulk = shutil.ignore_patterns("share", "dist-packages", "file", "ssl", "config-*")
        shutil.copytree(image.rootfs, tmp_path / "rootfs", symlinks=True, ignore=bulk)
        return replace(shape, image=replace(image, rootfs=tmp_path / "rootfs"), shared=True)

    return copy


def is_packed(sandbox):
    spec = json.loads((sandbox.enclosure.folder / "config.json").read_text())
    served = any(mount["destination"] == packed.MOUNT for mount in spec["mounts"])
    return "dev.gvisor.spec.rootfs.type" in spec["annotations"] and not served


def test_a_sandbox_sees_an_odd_tree_as_the_host_does(gvisor, copy_with):
    shape = copy_with("python3")
    expected = odd_tree.described(odd_tree.fill(shape.image.rootfs / "odd"))
    sandbox = gvisor.start(shape)
    assert is_packed(sandbox)
    script = Path(odd_tree.__file__).read_text() + "print(ascii(described('/odd')), end='')"
    assert say(sandbox, script) == ascii(expected)


def test_a_folder_of_long_names_is_listed_on_any_release(gvisor, copy_with):
    shape, names = copy_with("ls"), [f"{number:02}".ljust(250, "x") for number in range(40)]
    for name in names:
        (shape.image.rootfs / "home" / name).touch()
    sandbox = gvisor.start(shape)
    assert is_packed(sandbox) == gvisor._runsc.reads_long_names
    assert say(sandbox, "", "command", args=["ls", "/home"]).split() == [*names, "sandbox"]


def test_the_agent_loads_nothing_from_the_image(gvisor, copy_with):
    shape = copy_with("echo")
    for name in ("usr/bin/python3", "usr/lib/python3.11/os.py", "etc/ld.so.cache"):
        (path := shape.image.rootfs / name).parent.mkdir(exist_ok=True)
        path.write_text("not the agent's")
    assert say(gvisor.start(shape), "", "command", args=["echo", "up"]) == "up\n"


def test_an_image_that_cannot_be_packed_is_served_by_a_gofer(gvisor, copy_with, monkeypatch):
    monkeypatch.setattr(packed, "ROOM_LEFT", 1 << 60)
    sandbox = gvisor.start(copy_with("echo"))
    assert not is_packed(sandbox)
    assert say(sandbox, "", "command", args=["echo", "up"]) == "up\n"


def test_a_memory_image_moves_to_a_host_with_another_base_and_no_tree(
    gvisor, copy_with, tmp_path, monkeypatch
):
    shape = replace(copy_with("cat"), shared=False)
    (shape.image.rootfs / "proof").write_text("moved")
    digest = Manifest(dict(shape.image.env)).digest(shape.image.rootfs)
    shape = replace(shape, image=replace(shape.image, digest=digest))
    (store := tmp_path / "store").mkdir()
    push(objects := open_store(Settings.load(store=str(store))), replace(shape.image, name="app"))
    (folder := tmp_path / "memory").mkdir()
    parent = gvisor.start(shape)
    parent.checkpoint(folder)
    assert not any(b"moved" + bytes(4000) in disk.read_bytes() for disk in parent.disks.values())

    pulled = PullingStore(tmp_path / "there", objects, 100).get("app")
    (theirs := tmp_path / "their-base").mkdir()
    packed.root(pulled, pack(theirs, tmp_path / "their-agent"))
    base = replace(shape.image, digest="0" * 64, rootfs=theirs)
    monkeypatch.setattr(ImageStore, "get", lambda *_: base)
    copy = gvisor.restore(shape := replace(shape, image=pulled), folder, parent.disks)
    greet(copy.stream, shape, WAIT)
    assert say(copy, "", "command", args=["cat", "/proof"]) == "moved"
    assert not pulled.rootfs.exists()
