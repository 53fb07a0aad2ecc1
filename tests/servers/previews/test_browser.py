"""A sandbox's page in Chromium, and what that page cannot reach."""

from urllib.parse import urlsplit

import pytest

from goldcage import Client
from tests.servers.previews.support import OTHER_PORT, PORT
from tests.support.chromium import launched
from tests.support.waiting import WAIT, until

ECHO = """url => new Promise(done => {
  const socket = new WebSocket(url);
  socket.onopen = () => socket.send("ping");
  socket.onmessage = message => done(message.data);
  socket.onerror = () => done("refused");
})"""
OPENS = """url => new Promise(done => {
  const socket = new WebSocket(url);
  socket.onopen = () => done(true);
  socket.onerror = () => done(false);
})"""
EVENT = "() => new Promise(done => new EventSource('/events').onmessage = it => done(it.data))"
SEND = """([url, method]) =>
  fetch(url, {method, mode: "no-cors", credentials: "include"}).catch(() => 0)"""


@pytest.fixture(scope="module")
def browser():
    with launched("localhost", "*.localhost") as started:
        yield started


@pytest.fixture
def context(browser):
    with browser.new_context() as made:
        made.set_default_timeout(WAIT * 1000)
        yield made


def opened(context, url):
    page = context.new_page()
    page.goto(url)
    return page


def test_a_page_and_its_websocket_load_through_a_gateway_that_did_not_make_the_address(
    site, session, context
):
    with Client(site.making.url, key=site.making.key("default")) as cage:
        url = cage.attach(session.id).url(PORT)
    assert urlsplit(url).port == site.serving.port
    page = opened(context, url)
    assert page.inner_text("h1") == "Hello from a sandbox"
    assert page.evaluate(ECHO, url.replace("http", "ws") + "socket") == "ping"
    assert page.evaluate(EVENT) == "first"


def test_two_addresses_share_no_cookie_or_storage_and_neither_learns_the_other(
    site, session, context, visitor
):
    first, second = session.url(PORT), session.url(OTHER_PORT)
    page = opened(
        context, f"{first}?Set-Cookie=header=1;Domain=localhost&Referrer-Policy=unsafe-url"
    )
    page.evaluate("""() => {
      document.cookie = "own=1";
      document.cookie = "script=1; Domain=localhost";
      localStorage.own = 1;
    }""")
    assert page.evaluate("document.cookie") == "header=1; own=1"
    assert {each["domain"] for each in context.cookies()} == {urlsplit(first).hostname}

    page.evaluate("url => { location = url }", f"{second}followed")
    page.wait_for_url(f"{second}followed")
    left = page.evaluate("[document.cookie, localStorage.length, document.referrer]")
    assert left == ["", 0, ""]
    (followed,) = (it for it in visitor.get("/seen").json()["seen"] if it["path"] == "/followed")
    assert not {"cookie", "referer"} & dict(followed["headers"]).keys()


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
def test_the_consoles_cookie_is_of_no_use_to_a_page(site, session, context, name):
    api, url = f"http://{name}:{site.serving.port}", session.url(PORT)
    console = opened(context, f"{api}/console#key={site.serving.key('default', operator=True)}")
    console.wait_for_selector("nav")
    assert console.evaluate("fetch('/v1/whoami').then(it => it.status)") == 200
    stream = f"{api.replace('http', 'ws')}/v1/sessions/{session.id}/ports/{PORT}"

    page = opened(context, url)
    for path, method in (("/v1/whoami", "GET"), ("/v1/sign-out", "POST")):
        logged = len(site.serving.process.events("request", status=401))
        page.evaluate(SEND, [api + path, method])
        until(lambda: len(site.serving.process.events("request", status=401)) > logged)  # noqa: B023
    assert not page.evaluate(OPENS, stream)
    own = page.evaluate("fetch('/v1/whoami').then(it => it.text())")
    assert "Hello from a sandbox" in own
    assert page.evaluate("document.cookie") == ""
    assert console.evaluate("fetch('/v1/whoami').then(it => it.status)") == 200
