import os
import re
import sys
import time
from pathlib import Path

import httpx2
import pytest

from tests.support.paths import CHECKOUT
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until


def example(cli, name):
    return cli(CHECKOUT / "examples" / name, program=[sys.executable]).stdout.decode()


@pytest.mark.needs_setup
def test_the_demo_starts_a_fleet_shows_each_ending_and_stops_it(alone):
    shown = example(alone, "demo.py")
    statuses = re.findall(r"status +(\w+)\n +runtime +gvisor.*\n +timeline", shown)
    assert statuses == ["succeeded", "succeeded", "timed_out", "failed", "out_of_memory"]
    assert "333332833333500000" in shown
    assert r"out.csv: b'a,1\nb,2\n'" in shown
    assert "No such file" in shown
    assert not (alone.home / "dev.json").exists()


@pytest.mark.timeout(900)
def test_all_of_humaneval_succeeds_and_broken_solutions_fail_with_tracebacks(cli):
    assert cli.env.get("GOLDCAGE_GVISOR_RUNSC") == os.environ.get("GOLDCAGE_GVISOR_RUNSC")
    reference, *broken = example(cli, "humaneval.py").split("\nHumanEval/")
    assert reference == "164 of 164 reference solutions: succeeded\n"
    for text, error in zip(broken, ["Assertion", "ZeroDivision", "Name"], strict=True):
        assert "broken: failed\nTraceback (most recent call last):" in text
        assert f"{error}Error" in text
    assert str(cli.home) not in Path("/proc/self/mounts").read_text()
    until(lambda: not list(cli.home.glob("run/gvisor/*/*/state")), "the sandboxes' folders to go")


def test_only_right_answers_earn_a_reward(cli):
    assert dict(line.split(": ") for line in example(cli, "rl_reward.py").splitlines()) == {
        "right": "1.0",
        "partly right": "0.25",
        "exits early": "0.0",
        "fakes a verdict": "0.0",
        "prints every number": "0.0",
        "never ends": "0.0",
    }


@pytest.mark.needs_setup
def test_the_backend_submits_over_the_gateway_and_believes_only_signed_webhooks(alone):
    port, policy = free_port(), alone.folder / "policy.toml"
    policy.write_text(f'[tenants.acme]\nwebhooks = ["127.0.0.1:{port}"]\n')
    with alone.dev(env={"GOLDCAGE_POLICY": str(policy)}):
        env = {
            "OWN_URL": f"http://127.0.0.1:{port}",
            "GOLDCAGE_URL": alone.gateway,
            "GOLDCAGE_KEY": alone("keys", "create", "acme").stdout.decode().strip(),
            "WEBHOOK_SECRET": alone("webhooks", "secret", "acme").stdout.decode().strip(),
        }
        uvicorn = [sys.executable, "-m", "uvicorn", "--app-dir", CHECKOUT / "examples"]
        arguments = ("fastapi_backend:app", "--port", str(port), "--no-access-log")
        with (
            alone.start(*arguments, program=uvicorn, env=env) as backend,
            httpx2.Client(base_url=env["OWN_URL"], timeout=WAIT) as http,
        ):
            assert any(b"running on" in line for line in backend.stderr)
            job_id = http.post("/questions", json={"question": "What is 6 * 7?"}).json()["id"]
            answer = until(lambda: http.get(f"/answers/{job_id}").json().get("answer"))
            assert answer == "42\n"
            forged = {
                "webhook-id": f"msg_{job_id}",
                "webhook-timestamp": str(int(time.time())),
                "webhook-signature": "v1,AAAA",
            }
            event = {"data": {"job_id": job_id}}
            assert http.post("/finished", json=event, headers=forged).status_code == 401
