"""What the report counts."""

import io

from goldcage import EgressDecision
from goldcage_core.audit import chain, reader
from goldcage_infra.cli.views import audit_report
from tests.core.audit.support import entry


def test_what_a_session_reached_after_its_last_step_is_counted():
    reached = EgressDecision(host="a.example", port=443, allowed=True, reason="", connections=2)
    log, prev = b"", chain.ORIGIN
    for seq, event in enumerate(("ended", "session_ended"), 1):
        said = entry(seq).model_copy(update={"event": event, "egress": [reached]})
        line, prev = chain.seal("c", seq, prev, said.model_dump_json().encode())
        log += line
    lines = reader._lines(io.BytesIO(log), "log", may_be_torn=False)
    assert audit_report.gather(None, lines, None)["evidence"]["connections"] == {"allowed": 4}
