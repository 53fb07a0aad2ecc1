import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.infra.cli.test_coding_episode import serve_again
from tests.support.clients import python_with
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.workers.egress.support import Server

INSIDE = Path(__file__).with_name("inside")
POLICY = """
[profiles.packages]
packages = ["pip"]

[profiles.tight]
max_timeout = 600
max_memory_mb = 300
max_disk_mb = 600
max_output = 4096

[profiles.hasty]
max_timeout = 1

[[rules]]
text = ["forbidden-word"]
deny = true

[tenants.few]
max_sessions = 3

[tenants.one-job]
max_jobs = 1
"""
QUIET = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


@pytest.fixture(scope="package")
def shared(base_image, tmp_path_factory):
    """A fleet with a store, a gateway and an index that has one package."""
    folder = tmp_path_factory.mktemp("apart")
    (folder / "policy.toml").write_text(POLICY)
    (folder / "store").mkdir()
    with (
        Server() as index,
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
    ):
        serve_again(index, "iniconfig")
        fleet.env = {
            "GOLDCAGE_REDIS_URL": redis.url,
            "GOLDCAGE_POLICY": f"{folder}/policy.toml",
            "GOLDCAGE_STORE": f"{folder}/store",
        }
        host = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"http://127.0.0.1:{index.port}/simple",
            "PIP_EXTRA_INDEX_URL": "file:///nowhere",
            "no_proxy": "*",
        }
        fleet.start_worker(env=fleet.env | host, warm=0)
        with Gateway(fleet, fleet.env) as fleet.gateway:
            yield fleet


@pytest.fixture
def apart(tmp_path):
    """Runs a framework's Python, which may reach no outside host."""
    outside = tmp_path / "outside-hosts"
    own = {"HOME": str(tmp_path), "OUTSIDE_HOSTS": str(outside), "PYTHONPATH": str(INSIDE)}

    def run(framework, *arguments, env):
        done = subprocess.run(
            [python_with(framework), *arguments],
            env={"PATH": os.environ["PATH"], "GOLDCAGE_CONFIG": os.devnull} | own | QUIET | env,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        assert not outside.exists(), outside.read_text()
        return done

    return run


@pytest.fixture
def checks(apart, tmp_path):
    """Runs a framework's file of `inside/`. Gives the names of the passed and the failed tests."""

    def run(framework, *options, env, chosen=("",)):
        alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "--basetemp=inside"]
        output = ["--junitxml=report.xml", "--tb=short", "--durations=5", "--disable-warnings"]
        path = INSIDE / f"{framework.partition('-')[0]}_checks.py"
        tests = [f"{path}{each}" for each in chosen]
        apart(framework, "-m", "pytest", *alone, *output, *options, *tests, env=env)
        passed, failed = [], []
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase"):
            assert {each.tag for each in case} <= {"failure"}, "it was skipped, or could not run"
            name = f"{case.get('classname').rpartition('.')[2]}.{case.get('name')}"
            (failed if len(case) else passed).append(name)
        return passed, failed

    return run
