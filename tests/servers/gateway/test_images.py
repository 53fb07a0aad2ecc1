"""The routes for images, as the manual uses them."""

import os
import re
import subprocess

import pytest

from goldcage_core.contract import build_jobs
from tests.support.doors import Door
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder
from tests.support.paths import CHECKOUT
from tests.support.waiting import WAIT


@pytest.mark.needs_setup  # For curl and jq.
def test_the_manuals_curl_commands_build_an_image(redis_server, tmp_path):
    (script,) = re.findall(r"(?s)UPLOAD=.*?(?=```)", (CHECKOUT / "docs/dockerfiles.md").read_text())
    (tmp_path / "task-7").mkdir()
    (tmp_path / "task-7" / "Dockerfile").write_bytes(b"FROM base\r\nCOPY . /\r\n")
    with Door(redis_server.url, "http") as door:
        way, builder = door.way("acme"), Builder(door.served.state.ledger)
        env = {"PATH": os.environ["PATH"], "URL": way["url"]}
        env["AUTH"] = f"Authorization: Bearer {way['key']}"
        argv = ["bash", "-ec", script]
        with subprocess.Popen(argv, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as shell:
            claim = builder.begin()
            spec, read = claim.spec(), lambda part: b"".join(claim.inputs.read(part))
            source, context = read(spec.source), read(spec.stdin)
            builder.succeed(claim, stdout=b"built\n")
            assert b"built" in shell.communicate(timeout=WAIT)[0]
    name, recipe = build_jobs.read(spec.args, source)
    assert (claim.job.tenant, name, recipe.dockerfile) == (
        "acme",
        "task-7",
        "FROM base\nCOPY . /\n",
    )
    assert b"./Dockerfile" in context
