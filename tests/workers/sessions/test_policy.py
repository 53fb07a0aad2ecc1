"""The worker's own policy, at each step and between them; and the network that it grants."""

import pytest

from goldcage import InvalidAction, SessionEnded
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import Server
from tests.workers.sessions.support import POLICY, RISKS, python, ran, rigged, shell

ONLINE = '[profiles.online]\nmin_risk = "low"\nhosts = [{}]\n'
RULES = """
[[rules]]
text = ["forbidden"]
deny = true

[[rules]]
labels = ["banned"]
deny = true

[[rules]]
text = ["delicate"]
min_risk = "high"
"""


def edit(rig, worker, text, top=""):
    before = len(worker.events("policy reloaded"))
    rig.policy.write_text(top + POLICY + text)
    until(lambda: len(worker.events("policy reloaded")) > before, "the edit to be in force")


def test_each_step_is_judged_by_the_workers_policy_as_it_then_stands(rig):
    worker = rig.worker()
    with rig.session() as session:
        ran(session, python("x = 'forbidden'"))
        edit(rig, worker, RULES)
        for word in ["forbidden"] + ["delicate"] * (rig.risk != "high"):
            result = session.run(python(f"x = 'not {word}'"), WAIT)
            assert (result.status, result.risk) == ("denied", rig.risk)
        assert ran(session, python("x")).value == "'forbidden'"
    with pytest.raises(InvalidAction, match="denied by rule 2"):
        rig.session(labels=["banned"])


def test_the_network_is_accounted_by_step_and_goes_with_its_grant(tmp_path):
    with Server() as server:
        listed = f'"127.0.0.1:{server.port}"'
        fetch = f"curl -fsS -o /dev/null http://127.0.0.1:{server.port}"
        with rigged(RISKS[-1], tmp_path, ONLINE.format(listed)) as rig:
            worker = rig.worker()
            session = rig.session(profile="online")
            for _ in range(2):
                reached = ran(session, shell(fetch)).egress
                assert sum(each.connections for each in reached if each.allowed) == 1

            edit(rig, worker, ONLINE.format(f'{listed}, "more.example"'))
            ran(session, shell(f"while sleep 0.2; do {fetch}/later; done >/dev/null 2>&1 &"))
            before = len(server.seen)
            until(lambda: len(server.seen) > before + 1, "requests while no step runs")

            edit(rig, worker, ONLINE.format('"more.example"'))
            rig.gone(session)
            with pytest.raises(SessionEnded, match="its profile's hosts changed"):
                session.run(shell(fetch))
            audited = [line for each in rig.audit(session) for line in each.get("egress", ())]
            assert sum(line.get("connections", 1) for line in audited) >= len(server.seen)
