"""The agent's reading and replacing of extended attributes, on file systems that differ."""

import errno
import os

import pytest

from goldcage_core.contract import attributes as contract
from goldcage_core.contract.operations import Write
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.session import attributes
from tests.workers.agent_link.test_hostile_paths import answered


def test_where_there_are_none_only_setting_one_fails(monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.EOPNOTSUPP, "unsupported")

    monkeypatch.setattr(os, "listxattr", unsupported)
    monkeypatch.setattr(os, "setxattr", unsupported)
    assert attributes.read(b"a", False) == []
    attributes.replace(-1, {})
    with pytest.raises(OSError, match="unsupported"):
        attributes.replace(-1, {b"user.a": b""})
    write = Write("a", b"", attributes={"user.a": ""})
    outcome = answered(write, p.frame(p.DONE, bytes([errno.EOPNOTSUPP])))
    assert "content is written" in outcome.file_errors["/"]


def test_no_more_is_read_than_the_host_takes(monkeypatch):
    held = {"security.a": b"", "user.0": bytes(4091)} | {f"user.n{n:03}": b"" for n in range(200)}
    monkeypatch.setattr(os, "listxattr", lambda *_, **__: list(held))
    monkeypatch.setattr(os, "getxattr", lambda _, name, **__: held[name.decode()])
    assert attributes.read(b"a", False) == [(b"user.n%03d" % n, b"") for n in range(127)]


def test_all_that_a_write_may_give_can_be_read_back():
    assert contract.MAX_ATTRIBUTES <= p.MAX_ATTRIBUTES
    assert contract.MAX_BYTES <= p.MAX_ATTRIBUTE_BYTES
