"""A running job whose log has stopped at its head, in headless Chromium."""

from playwright.sync_api import expect

from goldcage_core.ledger.content.log import entry
from tests.servers.console.support import finish


def test_a_log_that_is_full_does_not_pass_for_live(visit, tenant):
    claim = tenant.running(max_output=2048)
    claim.log(entry("stdout", "é".encode() * 500))
    page = visit(tenant.key, f"jobs/{claim.job.id}")
    expect(page.get_by_text("Live", exact=True)).to_be_visible()
    claim.log(entry("stdout", b"\xff" * 24))
    expect(notice := page.get_by_text("Its stdout reached half of max_output")).to_be_visible()
    expect(page.get_by_text("Live", exact=True)).to_have_count(0)
    finish(claim)
    expect(notice).to_have_count(0)
