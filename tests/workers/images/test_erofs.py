"""Packing trees as EROFS, and reading them back. gVisor's own reading is tested with gVisor."""

import fcntl
import os
import random
import shutil
import stat

import pytest

from goldcage_workers.images import packed
from goldcage_workers.images.erofs import layout, writer
from goldcage_workers.images.erofs.trees import Folder, Packed
from goldcage_workers.images.files import trace
from tests.workers.images.built import base, install
from tests.workers.images.odd_tree import described, fill


def pack(tree, path):
    with path.open("w+b") as file:
        writer.write(Folder(tree), file.fileno())
    return path


def unpacked(path, tree):
    with path.open("rb") as file:
        Packed(file.fileno()).unpack(tree)
    return tree


@pytest.fixture
def tree(tmp_path):
    return fill(tmp_path / "tree")


@pytest.fixture
def agents(tmp_path):
    for number in range(3):
        (folder := tmp_path / f"agent{number}").mkdir()
        (folder / "python").write_text("x" * 5000 * number)
    return [pack(tmp_path / f"agent{n}", tmp_path / f"agent{n}.erofs") for n in range(3)]


def test_a_tree_comes_back_whole(tree, tmp_path):
    assert described(unpacked(pack(tree, tmp_path / "file"), tmp_path / "out")) == described(tree)


@pytest.mark.parametrize("seed", range(5))
def test_folders_of_any_names_come_back_whole(tmp_path, seed):
    chance, allowed = random.Random(seed), bytes(set(range(1, 256)) - set(b"/"))
    (tree := tmp_path / "tree").mkdir()
    for _ in range(200):
        name = bytes(chance.choices(allowed, k=chance.choice((3, 4, 20, 254, 255))))
        (tree / os.fsdecode(name)).write_bytes(name)
    assert described(unpacked(pack(tree, tmp_path / "file"), tmp_path / "out")) == described(tree)


def test_no_link_leads_the_packer_out_and_no_pipe_holds_it(tmp_path):
    (tmp_path / "secret").write_text("the host's own")
    (tree := tmp_path / "tree").mkdir()
    (tree / "file").symlink_to(tmp_path / "secret")
    (tree / "folder").symlink_to(tmp_path)
    os.mkfifo(tree / "pipe")
    assert b"the host's own" not in pack(tree, tmp_path / "file").read_bytes()
    assert sorted(os.listdir(unpacked(tmp_path / "file", tmp_path / "out"))) == ["file", "folder"]


def test_unpacking_makes_nothing_setuid(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "program").touch()
    (tree / "program").chmod(0o6755)
    out = unpacked(pack(tree, tmp_path / "file"), tmp_path / "out")
    assert stat.S_IMODE((out / "program").stat().st_mode) == 0o755


def test_a_name_that_leads_out_is_damage(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "..Xescaped").touch()
    path = pack(tree, tmp_path / "file")
    path.write_bytes(path.read_bytes().replace(b"..Xescaped", b"../escaped"))
    with pytest.raises(OSError, match="damaged"):
        unpacked(path, tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


def test_the_superblock_changes_with_the_places_of_files_but_not_with_their_times(tree, tmp_path):
    def superblock():
        content = pack(tree, tmp_path / "file").read_bytes()
        return layout.SUPERBLOCK.unpack_from(content, layout.SUPERBLOCK_AT)

    first = superblock()
    os.utime(tree / "empty", (5, 5))
    assert superblock() == first
    (tree / "empty").rename(tree / "emptz")
    assert superblock() != first


def test_a_root_is_the_same_whichever_file_it_is_made_from(store, agents):
    image = install(store, "app")
    first = packed.root(image, agents[0]).read_bytes()
    for agent in agents[1:]:
        assert packed.root(image, agent).read_bytes() != first
    assert len(list(image.folder.glob("*.erofs"))) == 2
    assert packed.root(image, agents[0]).read_bytes() == first


def test_no_image_shapes_a_root_outside_its_own_folder(store, agents, tree, tmp_path, monkeypatch):
    with store.staging() as folder:
        for name in ("python", "mnt", ".. ", "lib"):
            (tree / name).write_text("the tenant's")
        shutil.move(tree, folder / "root")
        image = store.install("app", folder / "root", {})
    root = packed.root(image, agents[1])
    monkeypatch.setattr(layout, "IMAGE_ROOT", layout.OUTER_ROOT)
    seen = unpacked(root, tmp_path / "out")
    assert described(seen / "mnt") == described(image.rootfs)
    shutil.rmtree(seen / "mnt")
    assert described(seen) == described(tmp_path / "agent1")


@pytest.mark.needs_setup
def test_nothing_of_the_agents_leads_into_the_images_folder(tmp_path):
    seen = unpacked(packed.agent_disk(base()), tmp_path / "out")
    links = [f"/{path.relative_to(seen)}" for path in seen.rglob("*") if path.is_symlink()]
    assert links
    assert not [link for link in links if trace(seen, link)[0].startswith(packed.MOUNT)]
    assert f"\0{packed.MOUNT}/".encode() not in (seen / "etc/ld.so.cache").read_bytes()


def test_packing_that_would_fill_the_disk_is_not_begun(store, agents, monkeypatch):
    image = install(store, "app")
    monkeypatch.setattr(packed, "ROOM_LEFT", 2 * shutil.disk_usage(image.folder).total)
    with pytest.raises(packed.NotPacked, match="no room"):
        packed.root(image, agents[0])
    assert not [*image.folder.glob("*.erofs"), *image.folder.glob("*.part")]


def test_a_long_packing_holds_up_no_other_job(store, agents, monkeypatch):
    slow, other = install(store, "slow"), install(store, "other", "two")
    monkeypatch.setattr(packed, "PATIENCE", 0.05)
    with (slow.folder / "packing.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert packed.root(other, agents[0]).exists()
        with pytest.raises(packed.NotPacked, match="still being packed"):
            packed.root(slow, agents[0])
