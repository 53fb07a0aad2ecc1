"""Real clients, given only the proxy's variables."""

import base64
import io
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest

from tests.support.waiting import WAIT
from tests.workers.egress.support import VALUE, HostListener, leaks, reply


@pytest.fixture
def run(open_proxy, server, plain, tmp_path):
    with closing(
        HostListener(open_proxy(server, plain, secret={"plain_http": True}), tmp_path)
    ) as listener:

        def run(script):
            urls = {"S": f"https://api.test:{server.port}", "P": f"http://api.test:{plain.port}"}
            done = subprocess.run(
                ["bash", "-ec", script],
                env=listener.env | urls | {"PYTHON": sys.executable},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=WAIT,
            )
            assert (done.returncode, leaks(done.stdout)) == (0, []), done.stdout
            return done.stdout.decode()

        yield run


@pytest.mark.needs_setup
def test_curl(run, server, plain):
    said = run("""
        head -c 3000000 /dev/zero >big
        curl -fsS -H "Authorization: Bearer $TOKEN" $S/1 $S/2 $P/1
        curl -fsS --http2 --compressed -u "me:$TOKEN" -T big $S/big
        curl -fsS --proxytunnel -T - $P/piped <big
        curl -fsS --http1.0 $S/old
        curl -sS http://api.test:1/
    """)
    basic = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert [each.headers["Authorization"] for each in server.seen] == [
        *(f"Bearer {VALUE}", f"Bearer {VALUE}", basic, None)
    ]
    assert plain.seen[0].headers["Authorization"] == f"Bearer {VALUE}"
    assert server.seen[2].body == plain.seen[1].body == bytes(3_000_000)
    assert server.connections == 3
    assert said.endswith("Goldcage: this host and port are not among the profile's hosts\n")


def test_pythons_clients(run, server, plain, tmp_path):
    (tmp_path / "call.py").write_text("""
import os, urllib.request, httpx, requests
headers = {"Authorization": os.environ["TOKEN"]}
for url in os.environ["S"], os.environ["P"]:
    urllib.request.urlopen(urllib.request.Request(url, b"urllib", headers)).read()
    requests.post(url, iter([b"req", b"uests"]), headers=headers).json()
    httpx.post(url, content=b"httpx", headers=headers).json()
try:
    urllib.request.urlopen("https://api.test:1")
except OSError as error:
    print(error)
""")
    assert "not among the profile's hosts" in run("$PYTHON call.py")
    for each in server, plain:
        assert [(seen.body, seen.headers["Authorization"]) for seen in each.seen] == [
            (name, VALUE) for name in (b"urllib", b"requests", b"httpx")
        ]


def test_pip_installs_from_a_private_index(run, server, tmp_path):
    name, info = "tiny-1-py3-none-any.whl", "tiny-1.dist-info"
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "answer = 42\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    page = f'<!DOCTYPE html><a href="/{name}">{name}</a>'.encode()
    server.routes = {
        "/simple/tiny/": reply(page, "Content-Type: text/html"),
        f"/{name}": reply(wheel.getvalue()),
    }
    index = f"https://me:$TOKEN@api.test:{server.port}/simple"
    run(f"$PYTHON -m pip install --disable-pip-version-check --target got -i {index} tiny")
    assert (tmp_path / "got/tiny.py").read_text() == "answer = 42\n"
    given = {base64.b64decode(each.headers["Authorization"][6:]) for each in server.seen}
    assert given == {f"me:{VALUE}".encode()}
