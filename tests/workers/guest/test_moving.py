"""A walk whose tree changes under it, or that takes too long. The conformance suite has more."""

import errno
import os
from contextlib import suppress

import pytest

from goldcage_workers.guest.session import moving
from goldcage_workers.guest.trees import Failure


@pytest.fixture
def tree(tmp_path):
    for folder in "tree/a/b", "outside/a/b":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").touch()
    return tmp_path / "tree"


def test_a_folder_that_becomes_a_link_is_not_followed(tree, monkeypatch):
    rmdir = os.rmdir

    def swapping(name, dir_fd):
        try:
            rmdir(name, dir_fd=dir_fd)
        finally:
            if name == b"a":
                (tree / "a").rename(tree.parent / "away")
                (tree / "a").symlink_to("../outside/a")

    with monkeypatch.context() as patch, suppress(Failure):
        patch.setattr(os, "rmdir", swapping)
        moving.remove(bytes(tree), True, lambda: None)
    assert (tree / "a").is_symlink()
    assert (tree.parent / "outside/a/b/file").exists()


def test_a_folder_that_is_moved_away_does_not_take_the_walk_with_it(tree):
    steps = iter(range(9))

    def pause():
        if next(steps) == 3:  # It is in tree/a/b.
            (tree / "a/b").rename(tree.parent / "outside/b")

    with pytest.raises(Failure) as raised:
        moving.remove(bytes(tree), True, pause)
    assert raised.value.number == errno.ESTALE
    assert (tree.parent / "outside/b").exists()


def test_a_move_onto_a_link_that_leads_to_its_source_removes_only_that(tree, monkeypatch):
    (tree / "file").symlink_to(tree.parent / "outside/a/b")
    (link := tree.parent / "link").symlink_to(tree)
    rename = os.rename

    def between_mounts(*_):
        monkeypatch.setattr(os, "rename", rename)
        raise OSError(errno.EXDEV, "")

    monkeypatch.setattr(os, "rename", between_mounts)
    moving.move(bytes(link / "file"), bytes(link), lambda: None, lambda: None)
    assert (os.listdir(link), os.listdir(tree)) == (["file"], ["a"])


def test_a_walk_gives_up_before_the_host_would_end_the_session(tree, monkeypatch):
    monkeypatch.setattr(moving, "LONGEST", -1)
    with pytest.raises(Failure) as raised:
        moving.remove(bytes(tree), True, lambda: None)
    assert raised.value.number == errno.ETIME
