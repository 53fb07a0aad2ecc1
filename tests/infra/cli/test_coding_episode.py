"""The guide's episode, as a tenant runs it through the gateway."""

import io
import os
import sys
import zipfile
from importlib.metadata import distribution

import pytest

from tests.support.paths import CHECKOUT
from tests.workers.egress.support import Server, reply
from tests.workers.images import built

EXAMPLE = CHECKOUT / "examples/coding"
PACKAGES = ("pytest", "iniconfig", "packaging", "pluggy", "pygments", "tenacity")


def serve_again(server, name):
    """Puts a package of the tests' own environment on the index, as a wheel."""
    package = distribution(name)
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for file in package.files:
            if file.suffix != ".pyc" and ".." not in file.parts:
                archive.write(file.locate(), file)
    path = f"/files/{name}-{package.version}-py3-none-any.whl"
    page = f'<!DOCTYPE html><a href="{path}">{name}</a>'.encode()
    server.routes[f"/simple/{name}/"] = reply(page, "Content-Type: text/html")
    server.routes[path] = reply(wheel.getvalue())


@pytest.mark.needs_setup
@pytest.mark.timeout(1500)
def test_a_tenant_builds_installs_edits_tests_and_fetches(alone):
    (alone.home / "images").unlink()
    for image in (built.base(), built.coding()):
        built.adopt(alone.home, image)
    policy = alone.folder / "policy.toml"
    policy.write_text((EXAMPLE / "policy.toml").read_text().replace(', "apt", "npm"', ""))
    with Server() as index:
        for name in PACKAGES:
            serve_again(index, name)
        host = {
            "GOLDCAGE_POLICY": str(policy),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"http://127.0.0.1:{index.port}/simple",
            "PIP_EXTRA_INDEX_URL": "file:///nowhere",
            "no_proxy": "*",
        }
        with alone.dev(env=host):
            key = alone("keys", "create", "acme").stdout.decode().strip()
            tenant = {"GOLDCAGE_URL": alone.gateway, "GOLDCAGE_KEY": key, "GOLDCAGE_HOME": "/none"}
            done = alone(EXAMPLE / "episode.py", "mended", program=[sys.executable], env=tenant)
    shown, mended = done.stdout.decode(), alone.folder / "mended"
    assert "1 failed, 1 passed" in shown
    assert "-    return max(list_versions())\n+    return max(list_versions(), key=" in shown
    assert shown.endswith("The tests failed before the edit, and succeeded after it.\n")
    assert "key=" in (mended / "releases/__init__.py").read_text()
    assert os.access(mended / "scripts/test", os.X_OK)
    assert (mended / ".git/refs/tags").is_dir()
