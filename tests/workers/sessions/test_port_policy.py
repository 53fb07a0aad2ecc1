"""The worker's own policy and audit log, for the ports of a real sandbox."""

import pytest

from goldcage import Client, InvalidAction
from goldcage_core.errors import StreamBroken
from tests.core.audit.support import entries
from tests.servers.previews.support import PORT, Visitor, serve_in
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT
from tests.workers.sessions.support import POLICY, ran, shell


def test_ports_are_on_record_and_an_edit_of_the_workers_policy_closes_them(rig):
    rig.worker()
    with Gateway(rig.fleet, preview_domain="localhost") as gateway, rig.session() as session:
        maker, key = gateway.keys.create("default")
        with Client(gateway.url, key=key) as remote:
            visitor = Visitor(gateway, remote.attach(serve_in(session).id).url(PORT))
        with visitor, session.connect(PORT) as connection:
            assert [visitor.get("/").status_code for _ in range(2)] == [200, 200]
            opened = [each for each in entries(rig.folder) if each["event"] == "port"]
            assert [(each["session"], each["port"], each["via"]) for each in opened] == [
                (session.id, PORT, "client"),
                (session.id, PORT, f"url:{maker.id}"),
            ]

            rig.policy.write_text("ports = false\n" + POLICY)
            connection.settimeout(WAIT)
            with pytest.raises(StreamBroken, match="ports = false"):
                connection.recv(1)
            with pytest.raises(InvalidAction, match="the policy has ports = false"):
                session.connect(PORT)
            assert visitor.get("/").status_code == 403
        ran(session, shell("true"))
    denials = [each.get("denial") for each in rig.audit(session) if each["event"] == "port"]
    assert denials == [None, None, *["the policy has ports = false"] * 2]
