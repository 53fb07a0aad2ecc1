"""What `queues` and `audit report` make of a fleet in trouble, and `jobs show` of a cell."""

from goldcage import Action, EgressDecision, ExceptionInfo, Status
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.contract import displays
from goldcage_core.ledger.records import Report
from tests.core.audit.support import entry
from tests.support.cli import Cli
from tests.workers.agent_link.test_cell_report import entry as display_entry


def test_a_ready_workers_problem_is_shown(hand, redis_server, tmp_path):
    hand.info = hand.info.model_copy(update={"problem": "the store does not answer"})
    hand.beat()
    shown = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)("queues").stdout
    assert b"the store does not answer" in shown


def test_the_report_counts_each_connection_and_ending_once(alone):
    reached = [EgressDecision(host="a.example", port=443, allowed=True, reason="", secrets=("T",))]
    with AuditLog(Settings(home=alone.home), "worker") as log:
        for number in 1, 2, 3:  # The third one's worker is killed.
            log.record(entry(number, event="egress", egress=reached))
        for number in 1, 2:
            log.record(entry(number, event="ended", status="succeeded", egress=reached))
        log.record(entry(2, event="dropped", status="lost"))
    seen = alone.json("audit", "report")["evidence"]
    assert (seen["connections"], seen["secrets"]) == ({"allowed": 3}, {"T": 3})
    assert seen["endings"] == {"succeeded": 1, "lost": 1}


def test_a_list_that_lacks_a_damaged_image_fails(alone):
    (images := alone.home / "images").unlink()
    (images / "names").mkdir(parents=True)
    (images / "names/broken").symlink_to("nowhere")
    assert alone("image", "list", "--json", code=1).stdout.strip() == b"[]"


def test_a_cells_exception_and_displays_are_shown_by_type_alone(hand, redis_server, tmp_path):
    job_id, claim = hand.submit(Action.python("pass")), hand.begin()
    packed = [display_entry(b"text/html", b"secret")] * 2 + [display_entry(b"image/png", b"")]
    report = Report(
        displays=claim.file(0, [displays.stored_form(packed)]),
        exception=ExceptionInfo(name="Odd\x1b[2J", message="secret", traceback="secret"),
    )
    claim.finish(Status.FAILED, report, began=True, exit_code=1)
    shown = Cli(tmp_path, GOLDCAGE_REDIS_URL=redis_server.url)("jobs", "show", job_id).stdout
    assert b"2 text/html, 1 image/png" in shown
    assert rb"Odd\x1b[2J" in shown
    assert b"secret" not in shown
