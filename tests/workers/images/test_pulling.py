"""Images on their way from the store: one file, checked in pieces, with a tree only on demand."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
import tracemalloc

import pytest
from zstandard import compress

from goldcage_core.config.settings import Settings
from goldcage_core.errors import HostError, Unavailable
from goldcage_core.objectstore import open_store
from goldcage_workers.images import packed, pulling, stored
from goldcage_workers.images.erofs import layout
from goldcage_workers.images.image import Manifest
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.pushed import Pushed, push
from goldcage_workers.runtimes.firecracker import disks
from tests.support.waiting import WAIT
from tests.workers.images import odd_tree
from tests.workers.images.built import install
from tests.workers.images.test_erofs import agents as agents
from tests.workers.images.test_erofs import pack

PIECE = 32 << 10


@pytest.fixture
def objects(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "PIECE", PIECE)
    (tmp_path / "objects").mkdir()
    return open_store(Settings.load(store=str(tmp_path / "objects")))


@pytest.fixture
def host(objects, tmp_path):
    return lambda cache_mb=100: PullingStore(tmp_path / "worker", objects, cache_mb)


@pytest.fixture
def odd(store, objects):
    with store.staging() as folder:
        image = store.install("odd", odd_tree.fill(folder / "root"), {})
    push(objects, image)
    return image


@pytest.fixture
def app(store, objects):
    push(objects, image := install(store, "app", os.urandom(3 * PIECE).hex(), {"A": "1"}))
    return image


def in_store(tmp_path, pattern):
    (path,) = (tmp_path / "objects/v1/images").glob(pattern)
    return path


def test_an_image_comes_as_one_file_and_gets_a_tree_only_on_demand(odd, host, agents):
    image = host().get("odd")
    fetched = next(image.folder.glob("*.erofs")).stat()
    assert os.path.samestat(packed.root(image, agents[0]).stat(), fetched)
    assert not packed.fills_own_folders(image)
    assert not image.rootfs.exists()
    assert odd_tree.described(packed.tree(image)) == odd_tree.described(odd.rootfs)


def test_a_pulled_image_gives_the_root_that_its_builder_makes(app, host, agents):
    there, here = (packed.root(each, agents[1]) for each in (host().get("app"), app))
    assert there.read_bytes() == here.read_bytes()


def test_pieces_are_fetched_side_by_side(app, host, objects, monkeypatch):
    pair, starts, get = threading.Barrier(2, timeout=WAIT), [], objects.get

    def get_in_company(key, span=None):
        if span and threading.current_thread() is not threading.main_thread():
            starts.append(span.start)
            if span.start in starts[:2]:
                pair.wait()
        return get(key, span)

    monkeypatch.setattr(objects, "get", get_in_company)
    assert host().get("app").digest == app.digest
    assert len(starts) > 2


@pytest.mark.parametrize("damage", ["cut short", 3, 17, 26, 30, 50, -PIECE, -1])
def test_damage_anywhere_is_refused_and_leaves_nothing(app, host, tmp_path, damage):
    content = bytearray((path := in_store(tmp_path, "archives/app/*")).read_bytes())
    if damage == "cut short":
        content.pop()
    else:
        content[damage] ^= 1
    path.write_bytes(content)
    with pytest.raises(HostError, match="'app' is damaged in the store; push it again"):
        host().get("app")
    assert not [*tmp_path.glob("worker/images/s*/*"), *tmp_path.glob("worker/images/pulled/*")]


def test_another_whole_file_in_its_place_is_refused(app, store, host, objects, tmp_path):
    images, named = host(), in_store(tmp_path, "archives/app/*")
    named.unlink()
    push(objects, install(store, "app", "other"))
    in_store(tmp_path, "archives/app/*").rename(named)
    with pytest.raises(HostError, match="damaged in the store"):
        images.get("app")


@pytest.mark.parametrize("change", [{"env": {"A": "2"}}, {"digest": "0" * 64}, {"user": "root"}])
def test_a_manifest_that_is_not_its_files_is_refused(app, host, tmp_path, change):
    path = in_store(tmp_path, "names/app/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(HostError, match="does not match its digest; push it again"):
        host().get("app")


def forge(objects, tmp_path, erofs, digest):
    """Stores any bytes as the image `app`, with hashes that are right."""
    (source := tmp_path / "forged.erofs").write_bytes(erofs)
    with source.open("rb") as packed, (file := tmp_path / "forged").open("wb") as written:
        sha256 = stored.write(packed, written)
    pushed = Pushed(version=2, digest=digest, archive=sha256, size=1, kind="linux", env={})
    objects.put(pushed.key("app"), [file.read_bytes()], replace=True)
    objects.put("images/names/app/manifest.json", [pushed.model_dump_json().encode()], replace=True)


@pytest.fixture
def erofs(tmp_path):
    (tmp_path / "tree/folder").mkdir(parents=True)
    return pack(tmp_path / "tree", tmp_path / "tree.erofs").read_bytes()


@pytest.mark.parametrize("is_here", [False, True])
def test_a_pushed_image_cannot_pass_for_a_tenants(objects, host, tmp_path, erofs, is_here):
    (theirs := tmp_path / "theirs").mkdir()
    digest = Manifest({}).digest(theirs, "acme")
    if is_here:
        with host().adopting("acme", "own", theirs, digest, 0, Manifest({})):
            pass
    forge(objects, tmp_path, erofs, digest)
    with pytest.raises(HostError, match="does not match its digest"):
        host().get("app")
    assert (host().root / "sha256" / digest).exists() == is_here


@pytest.mark.parametrize("fault", ["not EROFS", "a folder in itself", "inline data"])
def test_a_file_that_we_did_not_pack_is_damage(objects, host, tmp_path, erofs, fault):
    content, first = bytearray(erofs), layout.BLOCK  # Where the folder's inode lies.
    if fault == "a folder in itself":
        root = layout.IMAGE_ROOT * layout.SLOT
        content[first : first + layout.INODE.size] = content[root : root + layout.INODE.size]
    else:
        content[first if fault == "inline data" else 0] ^= 4
    forge(objects, tmp_path, content, Manifest({}).digest(tmp_path / "tree"))
    with pytest.raises(HostError, match="damaged in the store"):
        host().get("app")


@pytest.mark.parametrize(
    "piece", [b"not zstd", compress(bytes(99)), compress(bytes(1 << 20))], ids=len
)
def test_a_piece_must_fill_just_its_place(objects, tmp_path, piece):
    index = stored._HEAD.pack(stored._MARK, 100, 100)
    index += stored._ENTRY.pack(len(piece), hashlib.sha256(piece).digest())
    objects.put("file", [index, piece])
    with pytest.raises(stored.Damaged):
        stored.fetch(objects, "file", hashlib.sha256(index).hexdigest(), tmp_path / "out", tuple)
    assert (tmp_path / "out").stat().st_size <= 100


def test_a_piece_is_not_expanded_in_memory(store, objects, host, monkeypatch):
    monkeypatch.setattr(stored, "PIECE", 8 << 20)
    push(objects, install(store, "app", "x" * (7 << 20)))
    images = host()
    tracemalloc.start()
    try:
        images.get("app")
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_an_image_that_has_changed_is_not_pushed(store, objects):
    ((image := install(store, "app")).rootfs / "file").write_text("other")
    with pytest.raises(HostError, match="'app' has changed since it was built"):
        push(objects, image)
    assert not list(objects.list("images/"))


def test_a_setuid_file_is_not_pushed(store, objects):
    image = install(store, "app")
    (image.rootfs / "file").chmod(0o4755)
    with pytest.raises(HostError, match="'file' is setuid"):
        push(objects, image)


def test_files_where_a_shared_sandbox_mounts_folders_are_seen_with_no_tree(store, objects, host):
    with store.staging() as folder:
        (folder / "root/var/tmp/left").mkdir(parents=True)
        push(objects, store.install("app", folder / "root", {}))
    assert packed.fills_own_folders(host().get("app"))


def test_a_host_that_needs_only_the_tree_keeps_no_second_copy(app, host, agents):
    packed.tree(image := host().get("app"))
    assert not list(image.folder.glob("*.erofs"))
    assert packed.root(image, agents[1]).read_bytes() == packed.root(app, agents[1]).read_bytes()


def test_the_cache_counts_what_is_made_of_images_later(store, objects, host, agents, monkeypatch):
    monkeypatch.setattr(pulling, "REFRESH", 0)
    for name in "ab":
        push(objects, install(store, name, name * 350_000))
    images = host(1)
    images.get("a"), images.get("b"), images.names("linux")
    assert len(os.listdir(images.root / "sha256")) == 2
    packed.tree(last_used := images.get("b"))
    packed.root(last_used, agents[0])
    images.names("linux")
    assert os.listdir(images.root / "sha256") == [last_used.digest]


def test_an_image_in_use_outlasts_its_link_and_is_not_fetched_again(app, host, objects):
    images = host()
    held = images.get("app")
    next(images.root.glob("pulled/*")).unlink()
    assert images.prune() == ([], [held.digest])
    objects.remove("images/archives/")
    assert images.get("app").folder == held.folder


def test_a_full_disk_is_no_fault_of_the_image(app, host, monkeypatch):
    image = host().get("app")
    monkeypatch.setattr(packed, "KEEP_FREE", 1 << 60)
    with pytest.raises(Unavailable, match="no room for the files of image 'app'"):
        packed.tree(image)
    assert not image.rootfs.exists()


def test_damage_on_the_host_is_named_and_its_mend_works(app, host):
    images = host()
    os.truncate(next(images.get("app").folder.glob("*.erofs")), 5000)
    with pytest.raises(HostError, match=r"cannot read image 'app' .* remove /"):
        packed.tree(image := images.get("app"))
    shutil.rmtree(image.folder)
    next(images.root.glob("pulled/*")).unlink()
    assert (packed.tree(images.get("app")) / "file").exists()


@pytest.mark.needs_setup
@pytest.mark.parametrize("is_wide", [False, True])
def test_a_vms_disk_needs_a_tree_only_for_a_wide_folder(odd, host, tmp_path, monkeypatch, is_wide):
    monkeypatch.setattr(disks, "MAX_STREAMED", len(os.listdir(odd.rootfs / "many")) - is_wide)

    def files_of(image, name):
        disk = disks.root_disk(image)
        subprocess.run(["unsquashfs", "-q", "-d", tmp_path / name, disk], check=True)
        top = (tmp_path / name).stat()
        return top.st_mode, top.st_uid, odd_tree.described(tmp_path / name)

    image = host().get("odd")
    assert files_of(image, "pulled") == files_of(odd, "built")
    assert image.rootfs.exists() == is_wide
