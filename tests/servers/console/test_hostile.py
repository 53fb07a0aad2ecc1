"""What an action wrote, in headless Chromium: it is shown, and can do nothing."""

import base64
import re

import pytest
from playwright.sync_api import Error, expect

from goldcage import Cut, EgressDecision
from goldcage_core.ledger.content.log import entry
from tests.servers.console.support import finish, png


@pytest.mark.parametrize("bypass_csp", [False, True], ids=["as served", "even with no CSP"])
def test_all_that_an_action_wrote_stays_inert(visit, tenant, bypass_csp):
    markup = '"><img src=x onerror=alert(1)><script>alert(1)</script>'
    hostile, spelt = f"{markup}\x1b]0;t\x07\u202egnp", rf"{markup}\x1b]0;t\x07\u202egnp"
    documents = {
        "page.html": b"<script>alert(1)</script>",
        "drawing.svg": b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>',
        "false.png": b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>',
        "javascript:alert(1)": b"",
        "%2e%2e/a?b#c\\d": b"odd",
    }
    job = tenant.finished(
        f"# {hostile}",
        options={"labels": {"x": hostile}, "key": hostile, "args": [hostile]},
        stdout=f"{hostile}\rover".encode(),
        stderr=b"\xff" + hostile.encode(),
        files=documents | {hostile: png(7, 7) + markup.encode()},
        file_errors={f"missing {hostile}": hostile},
        egress=[EgressDecision(host=hostile, port=443, allowed=False, reason=hostile)],
        value=hostile,
        cuts={"stdout": Cut(offset=5, size=12_345)},
        skipped_files=["t/.env"],
    )
    page = visit(tenant.key, "jobs", bypass_csp=bypass_csp)
    expect(page.locator(".chip")).to_have_text(f"x={spelt}")
    page.get_by_role("link", name=job).click()

    expect(page.get_by_label("Output")).to_have_text(f"{spelt}\nover\ufffd{spelt}")
    for title in ("Code", "Value", "Files", "Egress", "Details"):
        card = page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))
        expect(card).to_contain_text(spelt)
    expect(page.locator("main")).to_contain_text("12,345 bytes of its stdout were dropped")
    expect(page.get_by_role("row", name="t/.env")).to_contain_text("wildcard passed over")
    assert not re.search("[\x1b\x07\u202e]", page.content())
    expect(page.locator("main :is(script, iframe, object, svg, [onerror])")).to_have_count(0)
    page.locator("main img").scroll_into_view_if_needed()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 7)

    for name, content in documents.items():
        link = page.get_by_role("link", name=name, exact=True)
        link.evaluate("link => link.removeAttribute('download')")  # As if its address were pasted.
        with page.expect_download() as saving:
            link.click()
        assert saving.value.path().read_bytes() == content


def test_figures_and_what_a_real_encoder_makes_are_shown(visit, tenant):
    page = visit(tenant.key, "jobs")
    encode = """([type, quality]) => {
        const canvas = Object.assign(document.createElement("canvas"), { width: 31, height: 17 });
        canvas.getContext("2d").fillRect(0, 0, 31, 17);
        return canvas.toDataURL(`image/${type}`, quality).split(",")[1];
    }"""
    kinds = [("png", 1), ("jpeg", 0.8), ("webp", 0.8), ("webp", 1)]
    files = {str(kind): base64.b64decode(page.evaluate(encode, list(kind))) for kind in kinds}
    page.goto(f"/console#/jobs/{tenant.finished(files=files, figures=[png(31, 17)])}")

    expect(page.locator("figcaption")).to_have_text([re.compile("31 . 17$")] * 5)
    for image in page.locator("main img").all():
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", 31)


def test_the_page_itself_refuses_markup_and_script(visit, tenant):
    page = visit(tenant.key, "jobs")
    for attempt in (
        "document.body.innerHTML = '<b>'",
        "document.createElement('script').text = '1'",
        "trustedTypes.createPolicy('default', {})",
    ):
        with pytest.raises(Error, match="Trusted"):
            page.evaluate(attempt)
    page.refusals.clear()


def test_a_link_cannot_aim_the_console_at_another_route(visit, tenant):
    page = visit(tenant.key, "jobs/%2e%2e")
    expect(page.get_by_text("no such page")).to_be_visible()
    page.goto(f"/console#/jobs/{'0' * 24}")
    expect(page.get_by_text("the id is wrong")).to_be_visible()


def test_a_flood_of_output_leaves_the_page_small(visit, tenant):
    claim = tenant.running()
    page = visit(tenant.key, f"jobs/{claim.job.id}")
    output = page.get_by_label("Output")
    floods = {
        "lines": entry("stdout", b"\n" * 900_000),
        "one line": entry("stdout", b"\x1b" * 900_000),
        "turns": (entry("stdout", b"o") + entry("stderr", b"e")) * 3000,
    }
    for name, flood in floods.items():
        claim.log(flood + entry("stdout", f"end of {name}".encode()))
        expect(output).to_contain_text(f"end of {name}")
        text = output.text_content()
        assert len(text) <= 200_000
        assert text.count("\n") <= 2000
        assert output.locator("*").count() <= 500
    expect(page.get_by_text("Only the end is shown")).to_be_visible()
    finish(claim)
    expect(page.locator(".titled .status")).to_have_text("succeeded")
