"""A folder comes back whole, and what a pattern passes over is named."""

import glob
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage import Action
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.files import Collector
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.guest.test_guest import PARTS, TREE, Sent
from tests.workers.support import run


def collect(work, tree, *outputs):
    """The names that the host takes from the agent's collector, and the outcome."""
    for name in tree:
        Path(work, name).parent.mkdir(parents=True, exist_ok=True)
        Path(work, name).touch()
    Collector(sent := Sent(), str(work), 0).collect(*outputs)
    with Scripted([READY, EXIT, b"".join(frame(*each) for each in sent), DONE]) as sandbox:
        outcome, sink = run(sandbox, "", outputs=outputs)
    assert not outcome.files_lost
    return set(sink.files), outcome


@pytest.mark.parametrize("folder", ["d", ".s", "d/e", "x[1]"])
def test_a_named_folder_comes_whole(tmp_path, folder):
    tree = [*TREE, "x[1]/.a", "dd/a"]
    files, outcome = collect(tmp_path, tree, folder)
    assert files == {name for name in tree if name.startswith(f"{folder}/")}
    assert (outcome.file_errors, outcome.skipped_files) == ({}, ())


def test_a_dot_is_the_whole_working_directory(tmp_path):
    files, outcome = collect(tmp_path, TREE, *Action.shell("", outputs=["./"]).outputs)
    assert (files, outcome.file_errors, outcome.skipped_files) == (set(TREE), {}, ())


@pytest.mark.parametrize("folder", [".", "empty"])
def test_an_empty_folder_is_no_error(tmp_path, folder):
    (tmp_path / "empty").mkdir()
    files, outcome = collect(tmp_path, [], folder, "absent")
    assert (files, list(outcome.file_errors)) == (set(), ["absent"])


@given(st.lists(PARTS, min_size=1, max_size=4).map("/".join))
def test_every_file_that_only_a_dot_kept_out_is_named(pattern):
    with tempfile.TemporaryDirectory() as work:
        files, outcome = collect(work, TREE, pattern)
        loose = glob.glob(pattern, root_dir=work, recursive=True, include_hidden=True)
    named = {name for name in outcome.skipped_files if not name.endswith("/")}
    assert named == set(loose) & set(TREE) - files


@pytest.mark.parametrize(
    ("outputs", "skipped"),
    [
        (["*.txt"], ()),
        (["**/*.txt"], ()),
        (["d/**"], ("d/.h",)),
        (["d/**", "d/.h"], ()),
        (["d/*"], ("d/.h", "d/e/")),
        (["d/*", "d"], ()),
    ],
)
def test_only_what_was_wanted_and_did_not_come_is_named(tmp_path, outputs, skipped):
    assert collect(tmp_path, TREE, *outputs)[1].skipped_files == skipped


def test_the_names_and_the_search_for_them_are_bounded(tmp_path, monkeypatch):
    tree = [f".git/{number}" for number in range(p.MAX_SKIPPED + 1)]
    assert len(collect(tmp_path, tree, "**")[1].skipped_files) == p.MAX_SKIPPED
    monkeypatch.setattr(p, "MAX_FILES", 5)
    assert collect(tmp_path, [], "**/*.csv")[1].skipped_files == (".git/",)


def test_a_part_of_a_folder_that_cannot_be_reached_is_an_error(tmp_path, monkeypatch):
    listdir = os.listdir

    def guarded(path):
        if path.endswith("/shut/"):
            raise PermissionError
        return listdir(path)

    monkeypatch.setattr(os, "listdir", guarded)
    files, outcome = collect(tmp_path, ["t/a", "t/shut/b", "t/" + ("z" * 250 + "/") * 6 + "c"], "t")
    assert files == {"t/a"}
    assert "not be read" in outcome.file_errors.pop("t/shut")
    assert ["too long" in why for why in outcome.file_errors.values()] == [True]


def test_the_host_takes_no_neighbour_of_a_folder():
    with Scripted([READY, EXIT, frame(p.FILE, bytes(8) + b"tt/a"), DONE]) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["t"])
    assert (outcome.files_lost, sink.files) == (True, {})
