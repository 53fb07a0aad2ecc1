"""A host that holds a session, told to leave."""

import pytest

from goldcage import Action, SessionEnded
from goldcage_workers.aws.member import SPOT_MARGIN
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.needs_setup


def test_an_idle_session_protects_its_host_and_holds_the_hook(aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, grace=0)
    session = cage.session(wait=WAIT)
    session.run(Action.python("x = 1"), WAIT)
    until(cloud.protected, "protection")
    # A busy host asks again long after an idle one would have let its protection go.
    asked = len(cloud.made("SetInstanceProtection"))
    until(lambda: len(cloud.made("SetInstanceProtection")) > asked, "a second call")
    assert cloud.protected()

    aws.terminate(host)
    assert worker.wait_for("draining")["sessions"] == 1
    until(lambda: len(cloud.made("RecordLifecycleActionHeartbeat")) >= 2, "heartbeats")
    assert session.run(Action.python("x"), WAIT).value == "1"
    assert cloud.hooks == {(host.id, "leaving")}
    session.close()
    assert worker.process.wait(WAIT) == 0
    assert not cloud.hooks


def test_a_spot_notice_ends_a_session_before_the_host_goes(aws, cloud, cage):
    host = aws.host(*cloud.make_groups(medium=1))
    worker = aws.worker(host, grace=600)
    session = cage.session(wait=WAIT)
    host.interrupt(SPOT_MARGIN + 1)
    assert worker.process.wait(WAIT) == 0
    with pytest.raises(SessionEnded, match="was lost: its worker's Spot host was taken back"):
        session.run(Action.python("1"))
