"""Reading, writing and listing a session's files."""

import errno
import os
from pathlib import Path

import pytest

from goldcage import FileInfo, GoldcageError, InvalidAction
from tests.workers.sessions.support import python, ran, shell


def test_what_is_written_is_what_steps_see_and_what_is_read(session, tmp_path):
    large = os.urandom(3 << 20)
    (tmp_path / "local").write_bytes(large)
    session.write("a b/ünï.txt", "γειά")
    session.write(Path("empty"), b"")
    session.write("/tmp/large", tmp_path / "local")
    ran(session, shell("cp /tmp/large copy; ln -s copy link"))
    assert session.read("link") == large
    assert (session.read("/work/a b/ünï.txt").decode(), session.read("empty")) == ("γειά", b"")
    assert [(each.name, each.kind) for each in session.list()] == [
        *(("a b", "directory"), ("copy", "file"), ("empty", "file"), ("link", "link"))
    ]
    assert session.list("a b") == [FileInfo(name="ünï.txt", kind="file", size=8)]


def test_each_fault_is_the_error_that_a_step_would_meet(session):
    ran(session, shell("mkdir folder; echo 12345 >five; echo >secret; chmod 0 secret"))
    faults = [
        (FileNotFoundError, session.read, "missing"),
        (FileNotFoundError, session.list, "missing"),
        (IsADirectoryError, session.read, "folder"),
        (NotADirectoryError, session.list, "five"),
        (PermissionError, session.read, "secret"),
        (PermissionError, lambda path: session.write(path, "x"), "/etc/passwd"),
    ]
    for kind, call, path in faults:
        with pytest.raises(kind) as raised:
            call(path)
        assert isinstance(raised.value, GoldcageError)
        assert raised.value.filename == path

    assert session.read("five", limit=6) == b"12345\n"
    with pytest.raises(OSError, match="five") as raised:
        session.read("five", limit=5)
    assert raised.value.errno == errno.EFBIG

    for field, call in [
        ("path", lambda: session.read("a\0b")),
        ("path", lambda: session.list(None)),
        ("limit", lambda: session.read("five", limit=-1)),
        ("content", lambda: session.write("five", None)),
        ("content", lambda: session.write("five", bytes((64 << 20) + 1))),
    ]:
        with pytest.raises(InvalidAction, match=f"^{field}: "):
            call()
    assert ran(session, python("open('five').read()")).value == repr("12345\n")
