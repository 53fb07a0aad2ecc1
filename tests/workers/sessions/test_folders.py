"""Whole folders, into a session and out of it, through each client and with a plain tar."""

import asyncio
import errno
import os

import pytest

from goldcage import AsyncClient, GoldcageError, InvalidAction
from tests.support.trees import described, make_tree
from tests.workers.sessions.support import ran, shell


def test_a_folder_makes_the_round_trip_without_what_leads_outside(session, tmp_path):
    tree = make_tree(tmp_path / "in")
    session.upload(tree, "a/repo")
    script = "cd a/repo; ./run.sh; ln -s /usr/bin/python3 python; echo >shut; chmod 0 shut"
    assert ran(session, shell(script)).stdout == b"ran\n"
    assert session.download("repo", tmp_path / "out", cwd="a") == {
        "python": "it is a link that could lead outside the folder",
        "shut": "it could not be read",
    }
    assert described(tmp_path / "out") == described(tree)

    step = ran(
        session, shell("./go", files={"go": tree / "run.sh"}, outputs=["go"], output_folders=["a"])
    )
    assert step.file_modes == {"go": "755"}
    step.files.save_folder("a", tmp_path / "step")
    assert described(tmp_path / "step/repo") == described(tree)


def test_one_file_keeps_its_mode_through_the_async_client(shared, session, tmp_path):
    async def copy():
        async with shared.client(AsyncClient) as cage:
            held = await cage.attach(session.id)
            await held.upload(make_tree(tmp_path / "in") / "run.sh", "bin/go", cwd="/tmp")
            return await held.download("/tmp/bin/go", tmp_path / "out/go")

    assert asyncio.run(copy()) == {}
    assert described(tmp_path / "out")["go"][:2] == described(tmp_path / "in")["run.sh"][:2]


def test_each_fault_says_its_cause_and_mend(session, tmp_path):
    ran(session, shell("truncate -s 65M large; mkdir -p full/name"))
    (tmp_path / "name").touch()
    with pytest.raises(FileNotFoundError, match="absent"):
        session.download("absent", tmp_path / "out")
    with pytest.raises(IsADirectoryError, match="at 'name' in the folder: 'full'"):
        session.upload(tmp_path, "full")
    with pytest.raises(OSError, match=r"over 64 MiB.*GOLDCAGE_STORE") as raised:
        session.download(".", tmp_path / "out")
    assert raised.value.errno == errno.EFBIG
    os.truncate(tmp_path / "name", 65 << 20)
    with pytest.raises(GoldcageError, match=r"64 MiB.*GOLDCAGE_STORE"):
        session.upload(tmp_path, "large")
    for field, call in [
        ("local", lambda: session.upload(tmp_path / "absent", "a")),
        ("local", lambda: session.download("a", "")),
        ("remote", lambda: session.download(None, "a")),
        ("user", lambda: session.list(user="two words")),
    ]:
        with pytest.raises(InvalidAction, match=f"^{field}: "):
            call()
    assert os.listdir(tmp_path) == ["name"]
