"""Callers of `/run_code`."""

import json
import subprocess
from pathlib import Path

from tests.support import clients


def post(gateway, key, code="print(1)", language="python", *, follow=True, query=None, **fields):
    body = {"code": code, "language": language, **fields}
    params = {"key": key, **(query or {})}
    return gateway.http().post("/run_code", params=params, json=body, follow_redirects=follow)


def refusal(response, status):
    """The message of a response that must be no verdict."""
    assert response.status_code == status, response.text
    answer = response.json()
    assert (answer["status"], answer["run_result"]) == ("SandboxError", None)
    return answer["message"]


def scored(gateway, key, *cases):
    """What verl makes of each case. Its `status` is the verdict."""
    command = [clients.python_with("verl"), "-I", Path(__file__).with_name("as_verl.py")]
    given = json.dumps([f"{gateway.url}/run_code?key={key}", cases])
    done = subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, env={"NO_PROXY": "*"}, check=True
    )
    return json.loads(done.stdout)
