import logging
from contextlib import ExitStack

import pytest

from goldcage_core.policy import Profile
from goldcage_workers.egress import EgressProxy
from goldcage_workers.egress.tls import Authority
from tests.workers.egress.support import VALUE, Server


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """The one that the test servers' certificates come from."""
    made = Authority()
    made.file = tmp_path_factory.mktemp("authority") / "ca.pem"
    made.file.write_bytes(made.pem)
    return made


@pytest.fixture
def server(authority):
    with Server(authority.posing_as("api.test")) as started:
        yield started


@pytest.fixture
def plain():
    with Server() as started:
        yield started


@pytest.fixture
def open_proxy(authority, monkeypatch, caplog):
    """Opens a proxy to `servers`, as api.test. Every name leads to loopback, with no look-up."""
    monkeypatch.setenv("GOLDCAGE_EGRESS_CA_FILE", str(authority.file))
    monkeypatch.setenv("REAL_TOKEN", VALUE)
    with ExitStack() as stack:

        def open_proxy(*servers, secret=None, resolver=lambda _: ["127.0.0.1"], **profile):
            past = {name: profile.pop(name) for name in ("inherited", "copy") if name in profile}
            hosts = [f"{name}:{each.port}" for each in servers for name in ("*.test", "127.0.0.1")]
            if secret is not None:
                theirs = [f"api.test:{each.port}" for each in servers]
                profile["secrets"] = {"TOKEN": {"from": "env:REAL_TOKEN", "hosts": theirs} | secret}
            profile = Profile.model_validate({"hosts": hosts} | profile)
            return stack.enter_context(EgressProxy(profile, resolver=resolver, **past))

        yield open_proxy
    assert [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR] == []
