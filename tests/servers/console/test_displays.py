"""A cell's displays, in headless Chromium: they are listed, and only as text."""

from playwright.sync_api import expect

from goldcage_core.contract.displays import stored_form
from tests.servers.console.support import finish
from tests.workers.agent_link.test_cell_report import entry

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"


def test_a_display_is_never_live_content(visit, tenant):
    types = [b"text/plain", b"text/html", b"image/svg+xml", b"application/javascript"]
    claim = tenant.running()
    part = claim.file(0, [stored_form([b"".join(entry(each, MARKUP.encode()) for each in types)])])
    job = finish(claim, displays=part, displays_dropped=2)
    page = visit(tenant.key, f"jobs/{job}")
    expect(page.get_by_text(MARKUP)).to_have_count(1)
    expect(page.get_by_text("text/html, image/svg+xml")).to_be_visible()
    expect(page.get_by_text("left out: 2")).to_be_visible()
    expect(page.locator("main :is(script, iframe, object, img, [onerror])")).to_have_count(0)
    assert tenant.http.get(f"/v1/jobs/{job}").headers["content-type"] == "application/json"
