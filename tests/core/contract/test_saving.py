"""What a sandbox made never writes, or links, outside the folder that it is saved to."""

import gzip
import io
import os
import random
import shutil
import stat
import tarfile
from contextlib import suppress
from pathlib import Path
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from goldcage import Files, GoldcageError
from goldcage_core.contract import saving, tar_entries, trees
from goldcage_core.contract.content import tree
from tests.support.trees import archive, described, make_tree


def save(data, target, **options):
    return saving.save(io.BytesIO(data), target, **options)


@pytest.fixture
def target(tmp_path):
    """A folder that already has ways out of it. What lies outside must stay as it is."""
    outside = tmp_path / "a/b/outside"
    outside.mkdir(parents=True)
    (outside / "secret").write_text("kept")
    return _with_ways_out(tmp_path / "a/b/target")


def _with_ways_out(target):
    target.mkdir()
    (target / "door").symlink_to("../outside")
    (target / "peek").symlink_to(target.parent / "outside/secret")
    (target / "shared").hardlink_to(target.parent / "outside/secret")
    (target / "old").mkdir()
    (target / "old/door").symlink_to("../../outside")
    return target


def test_a_tree_is_saved_as_it_was_packed_and_again_over_itself(tmp_path):
    source = make_tree(tmp_path / "source")
    data = b"".join(trees.packed(str(source)))
    for _ in range(2):
        assert save(data, tmp_path / "new/copy") == {}
        kept, given = described(tmp_path / "new/copy"), described(source)
        assert kept.keys() == given.keys()
        assert all(kept[name] == given[name] for name in given if not (source / name).is_dir())


def test_what_is_unsafe_is_left_out_and_named_and_the_rest_is_saved(target):
    unsafe = [
        ("../outside/new", REGTYPE, b"x"),
        (f"{target.parent}/outside/new", REGTYPE, b"x"),
        ("door/new", REGTYPE, b"x"),
        ("python", SYMTYPE, "/usr/bin/python3"),
        ("up", SYMTYPE, "../target/fine"),
        ("by-door", SYMTYPE, "door/secret"),
        ("early", SYMTYPE, "late/door"),
        ("old/back", SYMTYPE, "later/.."),
        ("loop", SYMTYPE, "loop"),
        ("hard", LNKTYPE, "shared"),
        ("hard-link", LNKTYPE, "peek"),
        ("pipe", FIFOTYPE, ""),
        ("null", CHRTYPE, ""),
        ("old", REGTYPE, b"x"),
        ("n" * 300, REGTYPE, b"x"),
    ]
    safe = [
        ("late", SYMTYPE, "old"),
        ("fine", REGTYPE, b"fine", 0o6777),
        ("shared", REGTYPE, b"new"),
        ("peek", REGTYPE, b"new"),
    ]
    mode = target.stat().st_mode
    left_out = save(archive(*unsafe, *safe), target)
    assert left_out.keys() == {name for name, *_ in unsafe}
    assert "outside the folder" in left_out["python"]
    assert set(os.listdir(target)) == {"door", "old", "late", "fine", "shared", "peek"}
    assert (stat.S_IMODE((target / "fine").stat().st_mode), target.stat().st_mode) == (0o755, mode)
    assert [each.read_text() for each in (target.parent / "outside").iterdir()] == ["kept"]


def test_no_archive_reaches_outside(target, tmp_path):
    words = ["x", "y", "X", "old", "door", "peek", "shared", "outside", "secret", "..", "."]
    outside, made = target.parent / "outside", 0

    def beyond():
        found = described(tmp_path)
        return {name: found[name] for name in found if not name.startswith("a/b/target")}

    def links():
        return {
            (path, path.lstat().st_ino, path.lstat().st_ctime_ns)
            for path in map(target.joinpath, described(target))
            if path.is_symlink()
        }

    for seed in range(200):
        choose = random.Random(seed)

        def path(most, choose=choose):
            start = f"{outside}/" if choose.random() < 0.05 else ""
            return start + "/".join(choose.choices(words, k=choose.randint(1, most)))

        entries = []
        for _ in range(choose.randint(1, 25)):
            kind = choose.choice([REGTYPE, DIRTYPE, SYMTYPE, SYMTYPE, SYMTYPE, LNKTYPE, CHRTYPE])
            what = b"written" if kind == REGTYPE else path(3)
            entries.append((path(2), kind, what, choose.getrandbits(12) | 0o400))
        data = archive(*entries)
        if seed % 10 == 0:
            data = data[: choose.randrange(len(data))]
        before, old_links = beyond(), links()
        with suppress(GoldcageError):
            save(data, target)

        after = beyond()
        assert after.keys() == before.keys(), seed
        # Replacing `shared` takes away one of the secret's names.
        assert (outside / "secret").read_text() == "kept", seed
        assert after["a/b/outside/secret"][:2] == before["a/b/outside/secret"][:2], seed
        assert after["a/b/outside/secret"][2] <= before["a/b/outside/secret"][2], seed
        assert after["a/b/outside"] == before["a/b/outside"], seed
        for link, *_ in links() - old_links:
            made += 1
            assert Path(os.path.realpath(link)).is_relative_to(target), (seed, link)
        for name in described(target):
            mode = (target / name).lstat().st_mode
            assert stat.S_ISLNK(mode) or not mode & 0o7002, seed
            assert stat.S_IFMT(mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK), seed
        shutil.rmtree(target)
        _with_ways_out(target)
    assert made > 100


def _header(kind, size):
    entry = tarfile.TarInfo("bomb")
    entry.type, entry.size = kind, size
    return archive()[:512] + entry.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "cut short"),
        (bytes(1024), "is empty"),
        (
            gzip.compress(archive(("big", REGTYPE, random.Random(0).randbytes(999))), mtime=0),
            "damaged",
        ),
        (archive(("whole", REGTYPE, bytes(9999)))[:3000], "cut short"),
        (archive(("link", SYMTYPE, "/"), top=False), "does not begin"),
        (_header(tarfile.GNUTYPE_SPARSE, 0), "no folder could hold"),
        (_header(tarfile.XHDTYPE, 1 << 40), "no folder could hold"),
        (_header(tarfile.GNUTYPE_LONGNAME, 1 << 40), "no folder could hold"),
        (_header(REGTYPE, -512), "no folder could hold"),
    ],
    ids=range(9),
)
def test_a_bomb_or_a_damaged_archive_is_refused_and_leaves_no_part_of_a_file(tmp_path, data, fault):
    with pytest.raises(GoldcageError, match=fault):
        save(data, tmp_path)
    assert os.listdir(tmp_path) == []


def test_depth_count_and_the_report_are_bounded(tmp_path, monkeypatch):
    deep = [("/".join("d" * depth), DIRTYPE, "") for depth in range(1, saving.MAX_DEPTH + 2)]
    assert list(save(archive(*deep), tmp_path).values()) == ["it lies more than 128 folders deep"]
    pipes = archive(*((str(number), FIFOTYPE, "") for number in range(9)))
    monkeypatch.setattr(saving, "MAX_LEFT_OUT", 2)
    assert list(save(pipes, tmp_path)) == ["0", "1", "..."]
    monkeypatch.setattr(tar_entries, "MAX_ENTRIES", 9)
    with pytest.raises(GoldcageError, match="over 9 entries"):
        save(pipes, tmp_path)


def test_one_file_is_saved_under_the_callers_name_and_never_into_a_folder(tmp_path):
    data = archive(("../its-own-name", REGTYPE, b"text", 0o4750), top=False)
    assert save(data, tmp_path / "mine") == {}
    assert (tmp_path / "mine").stat().st_mode & 0o7777 == 0o750
    with pytest.raises(IsADirectoryError):
        save(data, tmp_path)
    with pytest.raises(GoldcageError, match="does not begin"):
        save(data, tmp_path / "folder", folder_only=True)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"mine": "text"}


def test_what_is_saved_is_open_to_nobody_whom_the_umask_keeps_out(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "run").touch()
    for path in source, source / "run":
        path.chmod(0o777)
    packed = bytes(tree(str(source)))
    usual = os.umask(0o077)
    try:
        saving.save(io.BytesIO(packed), tmp_path / "folder")
        Files({"a": lambda: [b"text"]}, modes={"a": "777"}).save("a", tmp_path / "file")
    finally:
        os.umask(usual)
    saved = [tmp_path / name for name in ("folder", "folder/run", "file")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in saved] == [0o700] * 3
