import io
import os
import shutil
import stat
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from tarfile import BLKTYPE, CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.errors import HostError
from goldcage_workers.images import unpack as module
from goldcage_workers.images.files import furnish, inside
from goldcage_workers.images.unpack import unpack


def archive(*entries, mode=0o755):
    """Each entry is (name, type, a link's target or a file's text)."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, kind, text in entries:
            info = tarfile.TarInfo(name)
            info.type, info.mode, info.uid, info.mtime = kind, mode, 1000, 1234
            info.size, info.linkname = (len(text), "") if kind == REGTYPE else (0, text)
            tar.addfile(info, io.BytesIO(text.encode()))
    stream.seek(0)
    return stream


def state(folder):
    """All that a write, a link or a chmod would change."""
    return {
        path: (info.st_mode, info.st_nlink, info.st_size, info.st_mtime_ns)
        for path in (folder, *folder.rglob("*"))
        for info in [path.lstat()]
    }


def access(path):
    return stat.S_IMODE(path.lstat().st_mode), path.lstat().st_uid


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "outside").mkdir(0o700)
    (folder / "file").write_text("the host's")
    before = state(folder)
    yield folder
    assert state(folder) == before


def test_links_are_kept_and_followed_as_the_image_would(root):
    entries = [("usr/bin", DIRTYPE, ""), ("bin", SYMTYPE, "/usr/bin"), ("./bin/a", REGTYPE, "text")]
    unpack(archive(*entries, ("/bin/b", LNKTYPE, "bin/a")), root)
    assert os.readlink(root / "bin") == "/usr/bin"
    assert (root / "usr/bin/a").read_text() == "text"
    assert (root / "usr/bin/b").samefile(root / "usr/bin/a")
    assert (root / "usr/bin/a").stat().st_mtime == 1234


@pytest.mark.parametrize("target", ["{}", "../outside", "../../../../../../../../..{}"])
def test_a_link_cannot_lead_a_write_outside(root, outside, target):
    target = target.format(outside)
    entries = [("folder", SYMTYPE, target), ("folder/new", REGTYPE, "a")]
    entries += [("link", SYMTYPE, f"{target}/file"), ("link", REGTYPE, "b")]
    unpack(archive(*entries), root)
    assert inside(root, "folder/new").read_text() == "a"
    assert (root / "link").read_text() == "b"


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        (("../outside/new", REGTYPE, "a"), "leads out of the image"),
        (("hard", LNKTYPE, "../outside/file"), "leads out of the image"),
        (("hard", LNKTYPE, "{}/file"), "No such file"),
        (("hard", LNKTYPE, "out/file"), "No such file"),
        (("loop/file", REGTYPE, "a"), "Too many levels"),
        (("deep/" * 200 + "file", REGTYPE, "a"), "128 folders deep"),
    ],
)
def test_what_cannot_stay_inside_is_refused_by_name(root, outside, entry, fault):
    links = [("out", SYMTYPE, str(outside)), ("loop", SYMTYPE, "loop")]
    with pytest.raises(HostError, match=f"at '{entry[0][:20]}.*{fault}"):
        unpack(archive(*links, (*entry[:2], entry[2].format(outside))), root)


@pytest.mark.needs_setup
@pytest.mark.parametrize(
    ("mode", "of_file", "of_folder"), [(0o7777, 0o777, 0o3777), (0o500, 0o500, 0o500)]
)
def test_owners_and_modes_are_kept_but_no_device_and_no_setuid(root, mode, of_file, of_folder):
    special = [(kind.decode(), kind, "") for kind in (CHRTYPE, BLKTYPE, FIFOTYPE)]
    entries = [("su", REGTYPE, "a"), ("open", DIRTYPE, ""), ("link", SYMTYPE, "su")]
    os.umask(0o077)
    unpack(archive(*special, *entries, ("unlisted/file", REGTYPE, ""), mode=mode), root)
    assert {path.name: access(path) for path in root.iterdir()} == {
        "su": (of_file, 1000),
        "open": (of_folder, 1000),
        "link": (0o777, 1000),
        "unlisted": (0o755, 0),
    }


@pytest.mark.needs_setup
def test_the_users_folders_are_its_own_unless_the_image_made_them(root):
    (root / "home/sandbox").mkdir(0o700, parents=True)
    (root / "tmp").mkdir(0o700)
    furnish(root)
    assert access(root / "work") == (0o755, 1000)
    assert access(root / "home/sandbox") == (0o700, 0)
    assert access(root / "tmp") == access(root / "var/tmp") == (0o1777, 0)


def test_furnishing_keeps_what_the_image_has_in_its_writable_folders(root):
    kept = [f"{name}/file" for name in ("work", "home/sandbox", "run", "tmp", "var/tmp")]
    unpack(archive(*((name, REGTYPE, name) for name in [*kept, "dev/file", "run/action"])), root)
    furnish(root)
    assert [(root / name).read_text() for name in kept] == kept
    assert (os.listdir(root / "dev"), os.listdir(root / "run")) == ([], ["file"])


def test_a_bomb_is_refused_before_it_is_written(root):
    header = tarfile.TarInfo("bomb")
    header.size = module.MAX_BYTES + 1
    with pytest.raises(HostError, match="over 64 GiB"):
        unpack(io.BytesIO(header.tobuf()), root)
    assert os.listdir(root) == []


@pytest.mark.parametrize(
    ("limit", "value", "fault"), [("MAX_ENTRIES", 2, "over 2 files"), ("KEEP_FREE", 1 << 60, "fit")]
)
def test_files_and_disk_space_are_limited(root, monkeypatch, limit, value, fault):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(HostError, match=fault):
        unpack(archive(*((name, REGTYPE, "") for name in "abc")), root)


def test_an_archive_cut_short_is_refused(root):
    whole = archive(("file", REGTYPE, "a" * 5000)).read()
    with pytest.raises(HostError, match="cannot unpack the image at 'file'"):
        unpack(io.BytesIO(whole[:2000]), root)


def test_furnishing_follows_no_link_out_and_keeps_the_images_own_files(root, outside):
    links = [(name, SYMTYPE, str(outside)) for name in ("home", "tmp", "var")]
    links += [("etc", SYMTYPE, "real"), ("real/hosts", SYMTYPE, f"{outside}/file")]
    files = [("real/passwd", REGTYPE, "app:x:7:7::/:/bin/sh"), ("work", REGTYPE, "")]
    unpack(archive(*links, *files), root)
    furnish(root)
    for name in ("proc", "sys", "dev", "run", "tmp", "var/tmp", "work", "home/sandbox"):
        assert inside(root, name) == root / name
        assert os.listdir(root / name) == []
    assert "localhost" in (root / "etc/hosts").read_text()
    accounts = inside(root, "real/passwd").read_text().splitlines()
    assert [line.split(":")[2] for line in accounts] == ["7", "1000"]


def test_the_folders_that_the_host_writes_under_never_become_links(root):
    unpack(archive(("etc/a", REGTYPE, ""), ("home", SYMTYPE, "var"), ("var", SYMTYPE, "etc")), root)
    furnish(root)
    assert not any((root / name).is_symlink() for name in ("etc", "home", "var"))
    assert (root / "etc/a").exists()


PARTS = st.sampled_from(["a", "etc", "var", "tmp", "passwd", "outside", "file", "..", "."])
PATHS = st.builds(
    str.__add__, st.sampled_from(["./", "{}/"]), st.lists(PARTS, max_size=3).map("/".join)
)
KINDS = st.sampled_from([REGTYPE, DIRTYPE, SYMTYPE, SYMTYPE, LNKTYPE])


@given(st.lists(st.tuples(PATHS, KINDS, PATHS), max_size=8))
def test_no_archive_touches_anything_outside(entries):
    # Deep enough that no run of ".." could leave the test's own folder, were it followed.
    top = Path(tempfile.mkdtemp())
    (outside := top.joinpath(*["d"] * 30, "outside")).mkdir(parents=True)
    (outside / "file").write_text("the host's")
    before, root = state(outside), outside.with_name("root")
    entries = [(name.format(outside), kind, to.format(outside)) for name, kind, to in entries]
    try:
        with suppress(HostError, OSError):
            unpack(archive(*entries), root)
            furnish(root)
        assert state(outside) == before
        assert sorted(os.listdir(root.parent)) == ["outside", "root"]
    finally:
        shutil.rmtree(top)
