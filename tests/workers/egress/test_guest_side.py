"""The agent's part in a network, run in this process on loopback and on a folder."""

import os
import socket
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from goldcage_workers.guest import network, stand_ins
from goldcage_workers.guest.stand_ins import StandIns

OFFER = (
    b"old deb http://a.test/ old main\nnew deb http://a.test/ new main\n* deb http://b.test/ ./\n"
)


@pytest.fixture
def settle(tmp_path, monkeypatch):
    """Settles a view that has these files. Gives the sources that apt gets."""

    def settle(files):
        files = {network.APT_OFFER: OFFER, "/etc/os-release": b'VERSION_CODENAME="new"\n', **files}
        monkeypatch.setattr(network, "InView", nullcontext)
        monkeypatch.setattr(network, "_read", lambda path: files.get(path, b""))
        monkeypatch.setattr(network, "_APT_SOURCES", sources := tmp_path / "sources.list")
        monkeypatch.setattr(network, "_APT_CONFIG", os.devnull)
        network.settle(SimpleNamespace(writable=False))
        return sources.read_text() if sources.exists() else None

    return settle


def test_an_image_with_no_sources_gets_those_of_its_release(settle):
    given = settle({"/etc/apt/sources.list": b"# deb http://c.test/ new main\n"})
    assert given == "deb http://a.test/ new main\ndeb http://b.test/ ./\n"


def test_an_image_with_sources_keeps_them(settle):
    assert settle({"/etc/apt/sources.list": b"deb http://c.test/ new main\n"}) is None


def test_listeners_are_few_and_give_their_port_back_when_idle(monkeypatch):
    monkeypatch.setattr(stand_ins, "MAX_LISTENERS", 2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with closing(StandIns([], None)) as standing:
            standing._routes = [("*.test", port)]  # Given later, so that no resolver is opened.
            first, *others = (standing._look_up(f"{name}.test") for name in "abac")
            assert [each == first for each in others] == [False, True, False]
            assert standing._look_up("test") is None
            standing.close_idle()
            assert set(standing.listeners) == {("a.test", port), ("c.test", port)}
            monkeypatch.setattr(stand_ins, "IDLE_SECONDS", -1)
            standing.close_idle()
            assert standing.listeners == {}
