"""What the `packages` grant lets through the proxy."""

import base64
import json
import socket
import threading
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.policy import Profile
from goldcage_workers.egress import EgressProxy
from goldcage_workers.egress.indexes import lookup
from goldcage_workers.egress.indexes.source import Index, Login, Source
from goldcage_workers.egress.links import Scanner
from goldcage_workers.guest.network import OTHER_RELEASE
from tests.workers.egress import package_indexes
from tests.workers.egress.package_indexes import BASIC, WHEEL
from tests.workers.egress.support import VALUE, get, https, leaks, refusals, reply, say

NOT_LINKED = "the packages grant allows only an index's pages, and the files that they link to"
UNLISTED = "this host and port are not among the profile's hosts"


@pytest.fixture
def grant(open_proxy, monkeypatch):
    """Opens a proxy whose one manager has an index at `url`, with a login."""

    def grant(url, manager="pip", proxies=None, servers=(), **profile):
        index = Index(url, Login.basic("me", VALUE))
        source = Source(indexes=[index], files={}, proxies=proxies or {"no": "*"})
        monkeypatch.setattr(lookup, "source_of", lambda *_: source)
        return open_proxy(*servers, packages=[manager], **profile)

    return grant


def ask(proxy, url, method="GET", more="\r\n"):
    host = url.split("/")[2]
    return say(proxy, f"{method} {url} HTTP/1.1\r\nHost: {host}\r\n{more}".encode())


def page_with(*links):
    page = "".join(f'<a href="{link}">x</a>' for link in links)
    return reply(page.encode(), "Content-Type: text/html")


def test_an_installer_can_fetch_its_file_again_after_a_move_if_the_index_is_the_same(grant, plain):
    site = f"http://api.test:{plain.port}"
    plain.routes["/simple/a/"] = page_with("/files/a+1.whl", "/files/other.whl")
    before = grant(f"{site}/simple/")
    ask(before, f"{site}/simple/a/")
    ask(before, f"{site}/files/a%2B1.whl.metadata")
    moved = grant(f"{site}/simple/", inherited=before.notes())
    moved_again = grant(f"{site}/simple/", inherited=moved.notes())
    assert ask(moved_again, f"{site}/files/a%2B1.whl").startswith(b"HTTP/1.1 200")
    assert ask(moved_again, f"{site}/files/other.whl").startswith(b"HTTP/1.1 403")
    elsewhere = grant(f"{site}/another/", inherited=before.notes())
    assert ask(elsewhere, f"{site}/files/a%2B1.whl").startswith(b"HTTP/1.1 403")


def test_the_index_gets_its_login_and_the_action_never_sees_it(grant, server):
    proxy = grant(f"https://api.test:{server.port}/simple/")
    sent = {"Authorization": "mine", "X_HTTP_Method_Override": "DELETE", "Range": "bytes=0-3"}
    sent["If_None_Match"] = '"from an earlier attempt"'
    echoed = get(proxy, server, "/simple/echo", Accept="text/html", **sent).body
    assert dict(server.seen[0].headers) == {
        "Host": f"api.test:{server.port}",
        "Accept": "text/html",
        "Accept-Encoding": "identity",
        "Authorization": BASIC,
    }
    assert b"Basic ***" in echoed
    assert leaks(echoed + repr((proxy.env, proxy.files, proxy.decisions)).encode()) == []
    assert [(each.allowed, each.reason) for each in proxy.decisions] == [
        (True, "a package index for pip")
    ]


@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("POST", "\r\n"),
        ("PUT", "Content-Length: 1\r\n\r\nx"),
        ("DELETE", "\r\n"),
        ("GET", "Content-Length: 1\r\n\r\nx"),
        ("GET", "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    ],
)
def test_only_reads_pass(grant, plain, method, more):
    proxy = grant(url := f"http://api.test:{plain.port}/simple/")
    assert ask(proxy, url, method, more).startswith(b"HTTP/1.1 405 Goldcage: the packages grant")
    assert plain.connections == 0


@pytest.mark.parametrize(
    ("manager", "path"),
    [
        *(("pip", path) for path in ("/admin", "/simpler/", "/simple/?go=elsewhere")),
        *(
            ("pip", f"/simple/{up}admin")
            for up in ("../", "%2e%2E/", "..;/", "%252e%252e/", "..\\")
        ),
        *(("npm", f"/simple/{path}") for path in ("-/npm/v1/tokens", "/%2d/whoami", "./_session")),
    ],
)
def test_the_rest_of_an_indexs_server_stays_closed(grant, plain, manager, path):
    proxy = grant(f"http://api.test:{plain.port}/simple/", manager)
    ask(proxy, f"http://api.test:{plain.port}{path}")
    assert (refusals(proxy), plain.connections) == ([NOT_LINKED], 0)


def test_another_host_is_open_only_for_what_the_index_points_to(grant, plain):
    index, files = (f"http://{name}.test:{plain.port}" for name in ("api", "files"))
    package_indexes.serve_pip(plain, files)
    looked_up = []
    proxy = grant(f"{index}/simple/", resolver=lambda name: looked_up.append(name) or ["127.0.0.1"])
    ask(proxy, f"{files}/files/{WHEEL}")
    assert (refusals(proxy), looked_up) == ([UNLISTED], [])

    ask(proxy, f"{index}/simple/tiny/")
    for path in "/blobs/1?signed=yes", f"/files/{WHEEL}?more", "/files/other.whl":
        assert NOT_LINKED.encode() in ask(proxy, files + path)
    assert f"Location: {files}/blobs/1?signed=yes".encode() in ask(proxy, f"{files}/files/{WHEEL}")
    assert ask(proxy, f"{files}/blobs/1?signed=yes").endswith(package_indexes.wheel())
    assert ask(proxy, f"{files}/files/{WHEEL}.metadata").startswith(b"HTTP/1.1 200")
    assert [each.headers["Authorization"] for each in plain.seen] == [BASIC, None, None, None]


def test_a_link_leads_to_no_other_internal_server_unless_the_operator_names_it(
    grant, plain, server, monkeypatch
):
    index, other = f"http://api.test:{plain.port}/", f"https://api.test:{server.port}/"
    plain.routes["/"] = page_with(f"{other}a.whl")
    proxy = grant(index)
    ask(proxy, index)
    assert "not public" in get(proxy, server, "/a.whl").reason
    assert server.connections == 0

    monkeypatch.setenv("GOLDCAGE_EGRESS_PACKAGE_FILES", other)
    assert get(grant(index), server, "/a.whl").status == 200
    assert server.seen[0].headers["Authorization"] is None


def test_another_host_cannot_redirect_into_the_indexs_server(grant, plain):
    index, files = (f"http://{name}.test:{plain.port}" for name in ("api", "files"))
    plain.routes["/simple/"] = page_with(f"{files}/a.whl")
    plain.routes["/a.whl"] = reply(b"", f"Location: {index}/admin", status="302 Found")
    proxy = grant(f"{index}/simple/")
    answers = [
        ask(proxy, url)[9:12] for url in (f"{index}/simple/", f"{files}/a.whl", f"{index}/admin")
    ]
    assert answers == [b"200", b"302", b"403"]


def test_an_npm_packages_author_cannot_open_another_host(grant, plain):
    proxy = grant(index := f"http://api.test:{plain.port}/npm/", "npm")
    links = [f"http://{name}.test:{plain.port}/a.tgz" for name in ("api", "theirs")]
    page = json.dumps([{"tarball": link} for link in links]).encode()
    plain.routes["/npm/a"] = reply(page, "Content-Type: application/json")
    ask(proxy, f"{index}a")
    assert [ask(proxy, link)[9:12] for link in links] == [b"200", b"403"]


def test_an_images_own_mirror_is_served_from_the_hosts_and_never_looked_up(grant, plain):
    looked_up = []
    proxy = grant(
        f"http://api.test:{plain.port}/mirror/debian/",
        "apt",
        resolver=lambda name: looked_up.append(name) or ["127.0.0.1"],
    )
    for path in "debian/dists/x/InRelease", "other/dists/x/InRelease", "debian/pool/../../x":
        ask(proxy, f"http://theirs.test/{path}")
    assert [each.path for each in plain.seen] == ["/mirror/debian/dists/x/InRelease"]
    assert (looked_up, refusals(proxy)) == (["api.test"], [UNLISTED])


def test_a_listed_host_keeps_its_own_rules_and_gets_no_login_for_a_write(grant, server):
    proxy = grant(f"https://api.test:{server.port}/simple/", servers=[server])
    connection = https(proxy, server)
    for method, path in ("GET", "/simple/a/"), ("POST", "/simple/a/"), ("GET", "/other"):
        connection.request(method, path)
        assert connection.getresponse().read()
    connection.close()
    assert [each.headers["Authorization"] for each in server.seen] == [BASIC, None, None]


def test_reads_count_toward_the_profiles_limit(grant, plain):
    proxy = grant(url := f"http://api.test:{plain.port}/", max_egress_mb=0.1)
    plain.routes["/"] = reply(bytes(1 << 20))
    assert len(ask(proxy, url)) < 1 << 18
    assert "max_egress_mb" in refusals(proxy)[0]


def test_the_hosts_own_proxy_is_used_with_its_login(grant, plain, server):
    login = "Basic " + base64.b64encode(b"gate:keeper").decode()
    proxy = grant("http://far.test/", proxies={"http": f"gate:keeper@near.test:{plain.port}"})
    assert login.encode() not in ask(proxy, "http://far.test/a")
    assert (plain.seen[0].path, plain.seen[0].headers["Proxy-Authorization"]) == (
        "http://far.test/a",
        login,
    )

    heard = []

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def tunnel(listener):
        with listener.accept()[0] as near, socket.socket() as far:
            far.connect(("127.0.0.1", server.port))
            heard.append(near.recv(4096))
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=carry, args=[far, near], daemon=True).start()
            carry(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, args=[listener], daemon=True).start()
        near = f"http://gate:keeper@near.test:{listener.getsockname()[1]}"
        proxy = grant(f"https://api.test:{server.port}/", proxies={"https": near})
        assert get(proxy, server).status == 200
    assert heard[0].startswith(b"CONNECT api.test:%d " % server.port)
    assert login.encode() in heard[0]
    assert server.seen[0].headers["Proxy-Authorization"] is None


def test_a_manager_that_the_host_lacks_fails_alone_and_says_why(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(lookup, "_kept", {})
    with EgressProxy(Profile(packages=["npm"])) as proxy:
        registry = proxy.files[proxy.env["NPM_CONFIG_GLOBALCONFIG"]].split()[0].partition(b"=")[2]
        ask(proxy, f"{registry.decode()}tiny")
        assert refusals(proxy) == [
            "the worker's host has no npm; mend that, or set the worker's [egress] npm_registry"
        ]


@given(st.lists(st.integers(0, 40_000), max_size=8))
def test_links_are_found_wherever_a_page_is_cut(cuts):
    page = (
        b'<a data-x="1" href="a.whl?x=1&amp;y=2#sha256=0">' + b" " * 20_000 + b'<a href="/login">'
        b'{"note": "\\"url\\": \\"no.whl\\"", "url": "..\\/b.tar.gz"}' + b" " * 20_000
    )
    edges = [0, *sorted(each % 60 + each // 20_000 * 20_060 for each in cuts), len(page)]
    scanners = [Scanner("pip", is_json=is_json) for is_json in (False, True)]
    found = [link for each in scanners for a, b in pairwise(edges) for link in each.feed(page[a:b])]
    assert found == ["a.whl?x=1&y=2#sha256=0", "../b.tar.gz"]


def test_an_authors_text_in_a_page_links_nothing():
    in_json = json.dumps({"yanked": "<a href='https://author.test/x.whl'>"}).encode()
    in_html = b'<p>"url": "https://author.test/x.whl"</p>'
    assert list(Scanner("pip", is_json=True).feed(in_json)) == []
    assert list(Scanner("pip", is_json=False).feed(in_html)) == []


def test_a_host_that_an_index_links_to_gets_none_of_the_actions_words(grant, plain):
    index, file = f"http://api.test:{plain.port}/", f"http://files.test:{plain.port}/a.whl"
    proxy, plain.routes["/"] = grant(index), page_with(file)
    ask(proxy, index)
    names = ("User-Agent", "Accept", "If-None-Match", "Cache-Control")
    ask(proxy, file, more="".join(f"{name}: stolen\r\n" for name in names) + "\r\n")
    assert plain.seen[-1].path == "/a.whl"
    assert "stolen" not in str(plain.seen[-1].headers)


def test_an_escaped_question_mark_hides_no_climb(grant, server):
    proxy = grant(f"https://api.test:{server.port}/repo/debian/", "apt")
    ask(proxy, "http://mirror.test/debian/pool/x%3f/../../../../admin/keys")
    assert (server.seen, refusals(proxy)) == ([], [UNLISTED])


def test_an_image_of_another_release_than_the_hosts_is_told_so(grant, server):
    proxy = grant(f"https://api.test:{server.port}/debian/", "apt")
    ask(proxy, f"http://{OTHER_RELEASE}/./InRelease")
    assert "[egress] apt_sources" in refusals(proxy)[0]
