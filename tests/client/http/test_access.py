"""Keys, addresses and TLS: what is refused, and in which words."""

import logging
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goldcage import (
    Action,
    AuthenticationError,
    Client,
    ConfigError,
    InvalidAction,
    JobNotFound,
    Overloaded,
    Unavailable,
)
from tests.client.http.support import WATCH, asked
from tests.support.certificates import certificate
from tests.support.doors import Served
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until


def test_another_tenants_job_is_not_found(cage, door):
    job = cage.submit(Action.shell(""))
    with Client(**door.way("other")) as other, pytest.raises(JobNotFound):
        other.job(job.id)


def test_a_key_revoked_under_a_wait_ends_it(door, background):
    with Client(**(way := door.way())) as cage:
        waiting = background(cage.run, Action.shell(""), 2 * WAIT)
        until(lambda: asked(door, WATCH))
        door.served.state.keys.revoke(way["key"])
        with pytest.raises(AuthenticationError):
            waiting.result(WAIT)


def test_settings_find_the_gateway_and_a_given_url_comes_first(door, ledger, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_URL", f"{door.served.url}/v1/".upper().replace("V1", "v1"))
    monkeypatch.setenv("GOLDCAGE_KEY", f"\ufeff{door.served.key('acme')}\r\n")
    for options in ({}, {"tenant": "acme"}, {"url": door.redis_url}):
        with Client(**options) as cage:
            cage.submit(Action.shell(""))
    assert [record.tenant for record in ledger.admin.jobs()] == ["default", "acme", "acme"]


def refusal(kind, *url, **options):
    """The one line with which a first call fails. No key is in it, nor in its traceback."""
    with pytest.raises(kind) as raised, Client(*url, **options) as cage:
        cage.run(Action.shell("true"), 0)
    assert "\n" not in str(raised.value)
    for secret in ("hunter", str(options.get("key") or "hunter")[-12:]):
        assert secret not in "".join(traceback.format_exception(raised.value))
    return str(raised.value)


def test_what_cannot_be_used_gives_one_line_and_never_the_key(door, ledger, caplog):
    caplog.set_level(logging.DEBUG)
    url, key, revoked = door.served.url, door.served.key("acme"), door.served.key()
    door.served.state.keys.revoke(revoked)
    assert "GOLDCAGE_KEY" in refusal(AuthenticationError, url)
    for wrong in ("hunter2", revoked):
        assert "unknown or revoked" in refusal(AuthenticationError, url, key=wrong)
    for mangled in ("hunter\n2", "hunter 2", "hunteré"):
        assert "copy it again" in refusal(AuthenticationError, url, key=mangled)
    for invalid in (url.replace("//", "//me:hunter2@"), f"{url}?key=hunter2", "http://", "http:x"):
        assert "not valid" in refusal(ConfigError, invalid, key=key)
    assert "that of 'acme'" in refusal(ConfigError, url, key=key, tenant="other")
    assert "for a gateway" in refusal(ConfigError, door.redis_url, key=key)
    assert "not a Goldcage gateway" in refusal(ConfigError, f"{url}/elsewhere", key=key)
    assert "GOLDCAGE_URL" in refusal(Unavailable, f"http://127.0.0.1:{free_port()}", key=key)
    assert not list(ledger.admin.jobs())
    with Client(url, key=key) as cage:
        shown = [cage, cage.submit(Action.shell("")), vars(cage), vars(cage._backend)]
        assert key[-12:] not in repr(shown) + caplog.text


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        (200, ConfigError, "not a Goldcage gateway"),
        (307, ConfigError, "redirects"),
        (403, ConfigError, "a proxy"),
        (413, InvalidAction, "raise its limit"),
        (429, Overloaded, "too many requests"),
        (504, Unavailable, "HTTP 504"),
    ],
)
def test_another_servers_answer_is_named_and_not_quoted(status, kind, words):
    paths = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/moved")
            self.end_headers()
            self.wfile.write(bytes(self.headers))

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            key = "hunter2"
            assert words in refusal(kind, f"http://127.0.0.1:{server.server_port}/cage", key=key)
        finally:
            server.shutdown()
    assert {path.partition("?")[0] for path in paths} == {"/cage/v1/jobs"}


def test_tls_is_verified(door, echoing, tmp_path, monkeypatch):
    public, private = map(str, certificate(tmp_path))
    served = Served(door.redis_url, ssl_certfile=public, ssl_keyfile=private)
    try:
        url, key = f"https://127.0.0.1:{served.port}", served.key()
        assert "not trusted" in refusal(ConfigError, url, key=key)
        monkeypatch.setenv("SSL_CERT_FILE", public)
        misnamed = f"https://localhost:{served.port}"
        assert "names another host" in refusal(ConfigError, misnamed, key=key)
        plain = door.served.url.replace("http:", "https:")
        assert "does not speak TLS" in refusal(ConfigError, plain, key=key)
        assert served.requests == []
        with Client(url, key=key) as cage:
            job = cage.submit(Action.shell("safe"))
            assert [chunk.text for chunk in job.logs(follow=True)] == ["safe"]
            assert job.result(WAIT).stdout == b"safe"
    finally:
        served.stop()
