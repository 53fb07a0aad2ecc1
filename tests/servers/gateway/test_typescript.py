"""A client that openapi-typescript generates at its defaults is usable under `tsc --strict`."""

import json
import os
import shutil
import subprocess

import pytest

from goldcage import Client
from tests.support import clients
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.paths import CHECKOUT
from tests.support.redis_server import RedisServer
from tests.support.waiting import WAIT

EXAMPLE = CHECKOUT / "examples/typescript"

# Only compiled. `tsc` fails where it expects an error and finds none.
REQUESTS = """
import createClient from "openapi-fetch";
import type { paths } from "./goldcage.js";

const api = createClient<paths>();
const params = { path: { id: "1" } };
const python = "print(6 * 7)";

const { data: job } = await api.POST("/v1/jobs", { body: { python } });
await api.POST("/v1/jobs", { body: { command: ["ls"], cpus: 2, files: { a: { upload: "1" } } } });
await api.POST("/v1/batches", { body: { actions: [{ python }, { shell: "ls", cpus: 2 }] } });
await api.POST("/v1/batches/results", { body: { ids: [] } });
await api.POST("/v1/batches/cancel", { body: { ids: [] } });
await api.POST("/v1/batches/delivered", { body: { results: [{ id: "1", index: 0 }] } });
await api.POST("/v1/sessions", { body: {} });
await api.POST("/v1/sessions/{id}/steps", { params, body: { python } });
await api.POST("/v1/sessions/{id}/processes", { params, body: { shell: "ls" } });
await api.POST("/v1/sessions/{id}/urls", { params, body: { port: 80 } });
await api.POST("/v1/images", { body: { name: "mine", dockerfile: "FROM base" } });

// @ts-expect-error: There is nothing to run.
await api.POST("/v1/jobs", { body: { timeout: 5 } });
// @ts-expect-error: A timeout is a number.
await api.POST("/v1/jobs", { body: { python, timeout: "5" } });
// @ts-expect-error: It may not have finished.
job?.exit_code;

if (job?.status === "succeeded") job.usage.cpu_seconds satisfies number;
if (job?.status === "queued") job.waiting_for satisfies string;
"""


@pytest.fixture(scope="module")
def served(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder) as fleet,
        Gateway(fleet) as gateway,
    ):
        fleet.start_worker(warm=0)
        gateway.fleet = fleet
        yield gateway


@pytest.fixture(scope="module")
def project(served, tmp_path_factory):
    """The example and REQUESTS, compiled against what the gateway says of itself."""
    folder = tmp_path_factory.mktemp("example")
    for name in ("package.json", "tsconfig.json", "main.ts"):
        shutil.copy(EXAMPLE / name, folder)
    (folder / "node_modules").symlink_to(clients.node_modules("typescript"))
    (folder / "requests.ts").write_text(REQUESTS)
    for command in (["npm", "run", "generate"], ["node_modules/.bin/tsc", "--strict"]):
        done = subprocess.run(command, cwd=folder, env=env(served), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


def env(gateway):
    ours = {"GOLDCAGE_URL": gateway.url, "GOLDCAGE_KEY": gateway.key(), "NO_PROXY": "*"}
    return os.environ | clients.with_node() | ours | {"npm_config_update_notifier": "false"}


def example(project, gateway, script, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = ["node", "dist/main.js", script]
    return subprocess.Popen(command, cwd=project, env=env(gateway) | variables, **pipes)


def test_the_example_prints_output_and_then_the_result(project, served):
    with example(project, served, r"printf 'caf\303\251 \377\n'; echo oh >&2; exit 3") as node:
        printed = node.communicate(timeout=WAIT)
    assert printed == (b"caf\xc3\xa9 \xff\nfailed, with exit code 3\n", b"oh\n")
    assert node.returncode == 3


def test_the_example_prints_output_while_the_job_runs(project, served):
    with example(project, served, "echo early; sleep 600") as node:
        assert node.stdout.readline() == b"early\n"
        (job,) = served.ledger.admin.jobs(status="running")
        with Client(served.fleet.url) as cage:
            cage.job(job.id).cancel()
        assert node.stdout.read() == b"cancelled, with exit code null\n"


def test_the_example_says_why_it_was_refused(project, served):
    with example(project, served, "true", GOLDCAGE_KEY="wrong") as node:
        assert b"the key is unknown" in node.communicate(timeout=WAIT)[1]


def test_the_example_names_the_versions_that_are_tested():
    named = json.loads((EXAMPLE / "package.json").read_text())
    tested = json.loads((clients.PINS / "typescript/package.json").read_text())
    assert named["dependencies"] | named["devDependencies"] == tested["dependencies"]
