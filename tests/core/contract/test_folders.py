"""Folders and modes in an action."""

import os
import pickle

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.ledger.content.packing import Packed
from tests.support.trees import make_tree


def digest(action):
    return Packed(action, has_store=False).digest


def test_folders_and_modes_outlast_json_pickling_and_copying(tmp_path):
    tree = make_tree(tmp_path)
    files = {"./proj": tree, "go": tree / "run.sh", "plain": tree / "nothing", "text": "x"}
    action = Action.shell("ls", files=files, modes={"text": "0700"}, output_folders=["out/"])
    assert (action.unpack, action.modes) == (("proj",), {"go": "755", "text": "700"})
    copies = Action.from_json(action.to_json()), pickle.loads(pickle.dumps(action))
    for copy in (*copies, action.model_copy(update={"timeout": 60})):
        assert (digest(copy), copy.modes) == (digest(action), action.modes)
    changed = action.model_copy(update={"files": {"proj": "text", "go": action.files["go"]}})
    assert (changed.unpack, changed.modes) == ((), {"go": "755"})


def test_a_mode_leaves_the_digest_as_it_was_and_a_folder_does_not(tmp_path):
    tree = make_tree(tmp_path)
    plain = Action.shell("ls", files={"a": (tree / "run.sh").read_bytes()})
    assert digest(Action.shell("ls", files={"a": tree / "run.sh"})) == digest(plain)
    for update in {"unpack": ["a"]}, {"output_folders": ["a"]}:
        assert digest(plain.model_copy(update=update)) != digest(plain)


def test_a_folder_that_changed_is_never_sent_whole(tmp_path):
    os.mkfifo(make_tree(tmp_path) / "pipe")
    content = Action.shell("ls", files={".": tmp_path}).files["."]
    assert len(bytes(content)) == len(content)
    (tmp_path / ".env").write_bytes(b"A=2\r\n")
    with pytest.raises(InvalidAction, match="changed before it was sent"):
        next(content.pieces())


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"files": {"a": ""}, "modes": {"a": 0o644}}, "is not a mode"),
        ({"files": {"a": ""}, "modes": {"a": "4755"}}, "is not a mode"),
        ({"modes": {"a": "755"}}, "modes: 'a' is not one of the files"),
        ({"unpack": ["a"]}, "unpack: 'a' is not one of the files"),
        ({"files": {".": "text"}}, "only a folder can go there"),
        ({"output_folders": "out"}, "put it in brackets"),
        ({"output_folders": ["../out"]}, "not a path inside"),
    ],
)
def test_bad_options_are_refused(options, fault):
    with pytest.raises(InvalidAction, match=fault):
        Action.shell("ls", **options)


def test_a_module_takes_no_folder(tmp_path):
    with pytest.raises(InvalidAction, match="takes no folder"):
        Action.wasm(b"\0asm", files={"in": tmp_path})
