from playwright.sync_api import expect

from tests.support.chromium import launched
from tests.support.waiting import WAIT
from tests.workers.sessions.support import ran, shell


def test_the_console_shows_a_paused_session_as_paused_and_leaves_it_so(site, terms):
    with site.cage.session(**terms, on_idle="pause") as session, launched() as browser:
        session.pause()
        context = browser.new_context(base_url=site.gateway.url)
        key = site.gateway.key("default")
        context.request.post("/v1/sign-in", headers={"Authorization": f"Bearer {key}"})
        (page := context.new_page()).goto("/console#/sessions?state=paused")
        expect(page.locator("td .status")).to_have_text(["paused"], timeout=WAIT * 1000)
        page.get_by_role("link", name=session.id).click()
        expect(page.get_by_text("Pauses after")).to_be_visible(timeout=WAIT * 1000)
        expect(page.locator(".titled .status")).to_have_text("paused")
        assert session.info().paused

        ran(session, shell("true"))
        expect(page.locator(".titled .status")).to_have_text("open", timeout=WAIT * 1000)
