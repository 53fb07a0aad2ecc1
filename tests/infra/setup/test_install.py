"""Goldcage as users get it: built, installed afresh, and run away from the checkout."""

import json
import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.paths import CHECKOUT

pytestmark = pytest.mark.timeout(900)

CLIENT = """
import importlib.metadata, json, sys
from goldcage import Action, AsyncClient, Client

with Client() as cage:
    stdout = cage.run(Action.python("print(6 * 7)"), wait=60).stdout_text
installed = [each.name.lower() for each in importlib.metadata.distributions()]
print(json.dumps([stdout, list(sys.modules), installed]))
"""


@pytest.fixture
def source(tmp_path):
    """A copy of the project's files as they are now, committed or not."""
    copy = tmp_path / "source"
    for name in ("producers", "workers", "infra"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


def install(folder, requirement):
    if not folder.exists():
        venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "-c", CHECKOUT / "constraints.txt", requirement], check=True)
    return [folder / "bin/goldcage"]


@pytest.mark.needs_setup
def test_the_wheel_is_a_light_client_until_the_worker_extra_is_added(cli, alone, source, tmp_path):
    # By way of the source distribution, so that a file left out of either is missed.
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path / "dist", source], check=True)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("dist/*.whl")
    alone.program = install(tmp_path / "venv", wheel)

    done = cli("-c", CLIENT, program=[tmp_path / "venv/bin/python"])
    stdout, modules, installed = json.loads(done.stdout)
    assert stdout == "42\n"
    assert {"goldcage_infra", "goldcage_servers", "goldcage_workers"}.isdisjoint(modules)
    assert {"boto3", "docker", "dramatiq", "wasmtime"}.isdisjoint(installed)
    assert cli("run", "echo", "hi", program=alone.program).stdout == b"hi\n"
    for command in ("dev", "worker", "control"):
        assert "`worker` extra" in alone.refusal(command)
    assert b"`worker` extra" in alone("doctor", code=1).stdout
    assert "`worker` extra" in alone.refusal("run", "true", code=125)

    install(tmp_path / "venv", f"{wheel}[worker]")
    assert alone("run", "python3", "-c", "print(6 * 7)").stdout == b"42\n"


@pytest.mark.slow
def test_an_install_from_a_git_url_runs_an_action(alone, source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    alone.program = install(tmp_path / "venv", f"goldcage[worker] @ git+file://localhost{source}")
    shutil.rmtree(source)
    assert alone("run", "python3", "-c", "print(6 * 7)").stdout == b"42\n"


def test_help_loads_nothing_heavy(alone):
    done = alone("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert "typer" in loaded
    assert loaded.isdisjoint({"goldcage_workers", "opentelemetry", "pydantic", "redis", "rich"})
