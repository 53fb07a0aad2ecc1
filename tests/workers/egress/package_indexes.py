"""A private index for each package manager on loopback, each with a package that says hello."""

import base64
import functools
import gzip
import hashlib
import io
import json
import tarfile
import zipfile

from tests.workers.egress.support import VALUE, reply

BASIC = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
BEARER = f"Bearer {VALUE}"
WHEEL = "tiny-1-py3-none-any.whl"


@functools.cache  # A zip holds the time at which it was made, and tests compare its bytes.
def wheel():
    info = "tiny-1.dist-info"
    with zipfile.ZipFile(made := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "def main(): print('hello from pip')\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/entry_points.txt", "[console_scripts]\ntiny-pip = tiny:main\n")
        archive.writestr(f"{info}/RECORD", "")
    return made.getvalue()


def _tarball(files):
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(text), 0o755, 1_700_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    return made.getvalue()


def _deb(control):
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": _tarball({"./control": control}),
        "data.tar.gz": _tarball({"./usr/bin/tiny-apt": "#!/bin/sh\necho hello from apt\n"}),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode()
        + data
        + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def _private(login, answer):
    def route(request):
        let_in = request.headers["Authorization"] == login
        yield answer if let_in else reply(status="401 Unauthorized")

    return route


def serve_pip(server, files):
    """Its files are at `files`, another name of the same server, behind a redirect."""
    page = f'<!DOCTYPE html><a href="{files}/files/{WHEEL}#x=y">{WHEEL}</a>'.encode()
    packed = reply(gzip.compress(page), "Content-Type: text/html", "Content-Encoding: gzip")
    server.routes |= {
        "/simple/tiny/": _private(BASIC, packed),
        f"/files/{WHEEL}": reply(b"", "Location: /blobs/1?signed=yes", status="302 Found"),
        "/blobs/1?signed=yes": reply(wheel()),
    }


def serve_npm(server, url):
    manifest = {"name": "tiny", "version": "1.0.0", "bin": {"tiny-npm": "main.js"}}
    main = "#!/usr/bin/env node\nconsole.log('hello from npm')\n"
    tarball = _tarball({"package/package.json": json.dumps(manifest), "package/main.js": main})
    dist = {"tarball": f"{url}/tarballs/tiny.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    versions = {"1.0.0": manifest | {"dist": dist}}
    page = json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    server.routes |= {
        "/npm/tiny": _private(BEARER, reply(page.encode(), "Content-Type: application/json")),
        "/tarballs/tiny.tgz": _private(BEARER, reply(tarball)),
    }


def serve_apt(server):
    """It is at /archive, with the suite `tiny` and the component `main`."""
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: tiny\n"
    deb = _deb(control)
    packages = (
        f"{control}Filename: pool/tiny.deb\nSize: {len(deb)}\n"
        f"SHA256: {hashlib.sha256(deb).hexdigest()}\n"
    ).encode()
    digest = hashlib.sha256(packages).hexdigest()
    release = (
        "Suite: tiny\nComponents: main\nArchitectures: all\nDate: Mon, 01 Jan 2024 00:00:00 UTC\n"
        f"SHA256:\n {digest} {len(packages)} main/binary-all/Packages\n"
    )
    absent = reply(status="404 Not Found")
    answers = {
        "dists/tiny/InRelease": absent,
        "dists/tiny/Release.gpg": absent,
        "dists/tiny/Release": reply(release.encode()),
        "dists/tiny/main/binary-all/Packages": reply(packages),
        "pool/tiny.deb": reply(deb),
    }
    server.routes |= {f"/archive/{path}": _private(BASIC, each) for path, each in answers.items()}


def host_set_up_for(url, folder):
    """Gives the variables of a host whose own package managers use the indexes at `url`."""
    scheme, _, place = url.partition("://")
    files = {
        "netrc": f"machine {place.partition(':')[0]} login me password {VALUE}\n",
        "npmrc": f"registry={url}/npm/\n//{place}/npm/:_authToken=${{NPM_TOKEN}}\n",
        "sources.list": f"deb [trusted=yes] {url}/archive tiny main\n",
        "auth.conf": f"machine {scheme}://{place}/archive\nlogin me\npassword {VALUE}\n",
        "apt.conf": f'Dir::Etc "{folder}";\n',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return {
        "PIP_INDEX_URL": f"{url}/simple",
        "PIP_EXTRA_INDEX_URL": "file:///nowhere",
        "NETRC": f"{folder}/netrc",
        "npm_config_userconfig": f"{folder}/npmrc",
        "npm_config_registry": f"{url}/npm/",
        "NPM_TOKEN": VALUE,
        "APT_CONFIG": f"{folder}/apt.conf",
        "GOLDCAGE_EGRESS_APT_SOURCES": f"{folder}/sources.list",
        "no_proxy": "*",
    }
