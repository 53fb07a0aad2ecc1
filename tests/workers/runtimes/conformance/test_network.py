"""A profile's hosts and packages, from inside a sandbox, with a real proxy in this process."""

import pytest

from goldcage_core.policy import Profile
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.egress import EgressProxy
from goldcage_workers.egress.indexes import apt, lookup, pip
from goldcage_workers.egress.indexes.source import Index, Login, Source
from goldcage_workers.egress.tls import Authority
from goldcage_workers.images.store import ImageStore
from tests.workers.egress import package_indexes
from tests.workers.egress.support import VALUE, Server, leaks, refusals
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import printed
from tests.workers.stepping import Stepping
from tests.workers.support import say

OWN_SERVER = """
import http.server, subprocess, threading
own = http.server.HTTPServer(("0.0.0.0", {port}), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
for host in "0.0.0.0", "sandbox", "localhost":
    subprocess.run(["curl", "-so/dev/null", "-w%{{http_code}} ", f"http://{{host}}:{port}/"])
"""
DIRECT = """
curl -fsS --noproxy '*' -H "Authorization: $TOKEN" https://API.test:$SECURE/curl; echo
exec 3<>/dev/tcp/deep.any.test/$PLAIN; printf 'GET /socket HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3
curl -fsS --noproxy '*' -o /dev/null http://127.0.0.1:$PLAIN/address
curl -s --noproxy '*' http://elsewhere.example:$PLAIN/; echo "name $?"
curl -s --noproxy '*' http://api.test:1/; echo "port $?"
curl -s --noproxy '*' -H 'Host: elsewhere.example' http://a.any.test:$PLAIN/
"""


@pytest.fixture
def servers(tmp_path, monkeypatch):
    """One with TLS, as api.test, and one without."""
    authority = Authority()
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    monkeypatch.setenv("GOLDCAGE_EGRESS_CA_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("REAL_TOKEN", VALUE)
    with Server(authority.posing_as("api.test")) as secure, Server() as plain:
        yield secure, plain


def proxy_for(**profile):
    return EgressProxy(Profile.model_validate(profile), resolver=lambda _: ["127.0.0.1"])


def through(proxy, **env):
    return {
        "env": proxy.env | env,
        "egress": proxy.serve,
        "trust": proxy.trust,
        "network_files": proxy.files,
    }


@shows(Feature.EGRESS)
def test_the_sandboxs_own_server_is_reached_by_each_of_its_names(run):
    assert printed(run.python(OWN_SERVER.format(port=8000), profile="hosts")) == "200 200 200 "


@shows(Feature.EGRESS)
def test_a_granted_name_is_served_in_every_kind_of_start(run):
    script = "import socket; print(socket.gethostbyname('granted.invalid')[:4])"
    assert printed(run.python(script, profile="hosts")) == "127.\n"


@shows(Feature.EGRESS)
@pytest.mark.parametrize("in_a_session", [False, True])
def test_clients_that_ignore_the_proxy_meet_the_same_checks(sandboxes, servers, in_a_session):
    secure, plain = servers
    theirs = f"api.test:{secure.port}"
    hosts = [theirs, f"*.any.test:{plain.port}", *(f"127.0.0.1:{each.port}" for each in servers)]
    secrets = {"TOKEN": {"from": "env:REAL_TOKEN", "hosts": [theirs]}}
    with proxy_for(hosts=hosts, secrets=secrets) as proxy:
        options = through(proxy, SECURE=str(secure.port), PLAIN=str(plain.port))
        if in_a_session:
            with Stepping(sandboxes, **options) as session:
                said = session.shell(DIRECT)
        else:
            base = ImageStore(sandboxes.settings.home).get("base")
            sandbox = sandboxes.start(Shape(image=base))
            try:
                said = say(sandbox, DIRECT, "shell", **options)
            finally:
                sandbox.destroy()
    assert [(each.path, each.headers["Authorization"]) for each in secure.seen + plain.seen] == [
        *(("/curl", VALUE), ("/socket", None), ("/address", None))
    ]
    assert "HTTP/1.1 200 OK\nname 6\nport 7\nGoldcage: the Host header" in said.replace("\r", "")
    assert (leaks(said.encode()), len(refusals(proxy))) == ([], 1)


@shows(Feature.EGRESS, Feature.SESSIONS)
def test_a_granted_port_is_free_for_the_sandboxs_own_server(run, sandboxes):
    port, user = (8000, "sandbox") if run.risk == "low" else (80, "root")
    with (
        proxy_for(hosts=[f"api.test:{port}"]) as proxy,
        Stepping(sandboxes, user=user, **through(proxy)) as session,
    ):
        assert (
            session.run("python", OWN_SERVER.format(port=port), user=user).stdout == "200 200 200 "
        )


@shows(Feature.EGRESS, Feature.SESSIONS)
def test_pip_and_apt_install_as_typed(run, sandboxes, servers, monkeypatch):
    secure, plain = servers
    package_indexes.serve_pip(plain, f"http://files.test:{plain.port}")
    package_indexes.serve_apt(secure)
    urls = {"pip": f"http://api.test:{plain.port}/simple/"}
    urls["apt"] = f"https://api.test:{secure.port}/archive/"
    files = {
        "pip": pip.configuration([urls["pip"]]),
        "apt": apt.configuration([("*", f"deb [trusted=yes] {urls['apt']} tiny main")]),
    }

    def source_of(manager, _):
        index = Index(urls[manager], Login.basic("me", VALUE))
        return Source(indexes=[index], files=files[manager], proxies={"no": "*"})

    monkeypatch.setattr(lookup, "source_of", source_of)
    with (
        proxy_for(packages=["pip", "apt"]) as proxy,
        Stepping(sandboxes, **through(proxy)) as session,
    ):
        assert session.shell("pip install -q tiny && tiny-pip") == "hello from pip\n"
        if run.risk != "low":
            session.shell("apt-get update && apt-get install -y tiny", user="root")
            assert session.shell("tiny-apt") == "hello from apt\n"
    assert refusals(proxy) == []
