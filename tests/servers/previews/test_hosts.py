"""The domain of addresses, and which hosts the API answers on. No sandbox is needed."""

import pytest

from goldcage import Client, GoldcageError
from goldcage_core.errors import ConfigError
from goldcage_servers.gateway.settings import GatewaySettings
from tests.servers.previews.support import Visitor
from tests.support.by_hand import Holder
from tests.support.gateway import Gateway

OWN = "cage.example.com"
LABEL = "gca-" + "0" * 40


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("example.net", "https://*.example.net/"),
        (" *.Run.Example.NET. ", "https://*.run.example.net/"),
        ("https://*.example.net:443/", "https://*.example.net/"),
        ("http://example.net:8080", "http://*.example.net:8080/"),
        ("localhost", "http://*.localhost:8700/"),
        ("localhost:9000", "http://*.localhost:9000/"),
    ],
)
def test_a_domain_is_read_however_it_is_written(written, pattern):
    assert GatewaySettings.load(domain=OWN, preview_domain=written).address_pattern == pattern


@pytest.mark.parametrize(
    ("own", "written", "why"),
    [
        (OWN, OWN, "could share cookies"),
        (OWN, "example.com", "could share cookies"),
        (OWN, f"run.{OWN}", "could share cookies"),
        ("https://Cage.Example.com:8700/", "run.example.com", "could share cookies"),
        (None, "example.net", "set domain too"),
        (OWN, "net", "a domain of yours"),
        (OWN, "192.0.2.1", "a domain of yours"),
        (OWN, "example.net/previews", "is no domain"),
        (OWN, "example.net:70000", "is no domain"),
        (OWN, "a." * 200 + "net", "is no domain"),
    ],
)
def test_a_domain_that_is_unsafe_or_is_none_is_refused(own, written, why):
    with pytest.raises(ConfigError, match=f"preview_domain: .*{why}"):
        GatewaySettings.load(domain=own, preview_domain=written)


def statuses(gateway, host):
    key = {"Authorization": f"Bearer {gateway.key(operator=True)}"}
    with Visitor(gateway, f"//{host}") as visitor:
        paths = ("/v1/whoami", "/console", "/healthz")
        return {visitor.get(path, headers=key).status_code for path in paths}


def test_the_api_answers_on_no_host_that_a_page_could_share_cookies_with(fleet):
    with Gateway(fleet, domain=OWN, preview_domain="run.example.net") as gateway:
        assert statuses(gateway, OWN) == statuses(gateway, "127.0.0.1:8700") == {200}
        assert statuses(gateway, f"{LABEL.upper()}.Run.example.net.:443") == {404}
        near = (
            "run.example.net",
            "api.example.net",
            f"a.{LABEL}.run.example.net",
            f"{LABEL}.{OWN}",
        )
        for host in near:
            assert statuses(gateway, host) == {421}, host

        with Visitor(gateway, f"//{OWN}").dial() as twice:
            hosts = f"Host: {OWN}\r\nHost: {LABEL}.run.example.net"
            twice.sendall(f"GET /healthz HTTP/1.1\r\n{hosts}\r\n\r\n".encode())
            assert twice.recv(12) == b"HTTP/1.1 421"

        with Visitor(gateway, f"//{LABEL}.run.example.net") as guesser:
            assert any(guesser.get("/").status_code == 429 for _ in range(5000))


def test_with_no_domain_url_says_what_to_set(gateway, ledger, cage):
    session_id = Holder(ledger).open().job.id
    with Client(gateway.url, key=gateway.key("default")) as remote:
        for client in (cage, remote):
            with pytest.raises(GoldcageError, match="GOLDCAGE_GATEWAY_PREVIEW_DOMAIN"):
                client.attach(session_id).url(8000)
    assert statuses(gateway, f"{LABEL}.localhost") == {421}
