"""The real `harbor run`, with its oracle agent."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import Sessions
from tests.support.paths import CHECKOUT
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

EXAMPLE = CHECKOUT / "examples/harbor/total-sales"
RUN = ("-m", "harbor.cli.main", "run", "--env", "goldcage.harbor:GoldcageEnvironment")
SERVE = """
echo served >page
python3 -m http.server 8000 --bind 127.0.0.1 &
until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.1; done
"""
INSTALL = "python3 -m pip install --quiet --retries 0 --target lib iniconfig"
IMPORT = "PYTHONPATH=lib python3 -c 'import iniconfig'"


def add_task(folder, solution, check=None, *, network="no-network"):
    """The example, with another solution and, if there is a `check`, another verifier."""
    shutil.copytree(EXAMPLE, folder)
    (folder / "solution/solve.sh").write_text(f"#!/bin/bash\n{solution}\n")
    if check:
        verdict = f"if {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
        (folder / "tests/test.sh").write_text(f"#!/bin/bash\n{verdict}\n")
    settings = folder / "task.toml"
    settings.write_text(settings.read_text().replace("no-network", network))


def test_the_oracle_earns_what_it_should_through_a_gateway_within_a_quota(shared, apart, tmp_path):
    tasks = tmp_path / "tasks"
    shutil.copytree(EXAMPLE, tasks / "plain")
    add_task(tasks / "wrong", "echo guessing; echo 41 >total")
    # The server logs each request, to the output of a command that has long ended.
    fetch = "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/page')"
    add_task(tasks / "service", SERVE, f'python3 -c "{fetch}"')
    add_task(tasks / "package", INSTALL, IMPORT, network="public")
    add_task(tasks / "offline", ":", '[ -z "$https_proxy$PIP_CONFIG_FILE" ]')
    add_task(tasks / "lost", "sleep 600")
    add_task(tasks / "compose", ":")
    (tasks / "compose/environment/docker-compose.yaml").write_text("services: {}")
    ledger = shared.gateway.ledger

    def solving():
        jobs = ledger.admin.page(tenant="few", limit=500).items
        ours = [job for job in jobs if job.labels.get("task") == "lost" and job.op == "start"]
        # Before the solution, Harbor makes its folders and makes the script executable.
        return len(ours) == 3 and ours[0].pid and ours[0].session

    options = ["--agent=oracle", "--n-concurrent=7", "--ek=profile=packages", "--job-name=all"]
    env = {"GOLDCAGE_URL": shared.gateway.url, "GOLDCAGE_KEY": shared.gateway.key("few")}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(apart, "harbor", *RUN, "--path=tasks", *options, env=env)
        until(lambda: solving() or run.done(), "the lost task's solution to begin", 600)
        if session := solving():
            ledger.sessions.close(session)
        assert run.result().returncode == 0

    trials = {path.name.partition("__")[0]: path for path in tmp_path.glob("jobs/all/*__*")}
    results = {name: json.loads((trials[name] / "result.json").read_text()) for name in trials}
    errors = {name: each["exception_info"] for name, each in results.items()}
    rewards = {
        name: each["verifier_result"]["rewards"]["reward"]
        for name, each in results.items()
        if each["verifier_result"]
    }
    assert rewards == {"plain": 1, "service": 1, "package": 1, "offline": 1, "wrong": 0}, errors
    assert {name for name in errors if errors[name]} == {"lost", "compose"}
    assert errors["lost"]["exception_type"] == "RuntimeRequestError"
    assert "does not support Docker Compose" in errors["compose"]["exception_message"]
    assert (trials["wrong"] / "agent/oracle.txt").read_text() == "guessing\n"
    assert Sessions(ledger, "few").states() == ["closed"] * 6
    jobs = ledger.admin.page(tenant="few", limit=500).items
    assert [job.op for job in jobs].count("build") == 1


def test_the_environment_keeps_harbors_contract_over_redis(shared, checks):
    passed, failed = checks("harbor", "-panyio.pytest_plugin", env=shared.env)
    assert passed
    assert not failed
