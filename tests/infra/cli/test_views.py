"""What `queues` and `audit report` make of a fleet in trouble."""

from goldcage import EgressDecision
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from tests.core.audit.support import entry
from tests.support.cli import Cli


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
