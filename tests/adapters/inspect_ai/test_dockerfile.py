"""An evaluation whose sandbox is its task's Dockerfile."""

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

from goldcage import Client
from goldcage.inspect_ai.config import Config
from tests.adapters.inspect_ai.test_eval import _private_folders as _private_folders
from tests.adapters.inspect_ai.test_eval import scripted, tool_replies
from tests.support.images import store_folder as store_folder

DOCKERFILE = "FROM base\nWORKDIR /task\nCOPY note .\nRUN useradd solver\nUSER solver\n"


@pytest.mark.needs_setup
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("offline")
def test_a_samples_dockerfile_is_built_for_the_run(fleet, base_image, tmp_path, monkeypatch):
    (task_folder := tmp_path / "task").mkdir()
    (task_folder / "Dockerfile").write_text(DOCKERFILE)
    (task_folder / "note").write_text("copied")
    monkeypatch.setenv("GOLDCAGE_REDIS_URL", fleet.url)
    fleet.start_worker()
    sample = Sample("Look.", sandbox=("docker", str(task_folder / "Dockerfile")))
    task = Task([sample], solver=[use_tools(bash()), generate()], sandbox="goldcage")
    model = scripted(("bash", {"command": "whoami; pwd; cat note"}))
    (log,) = eval(task, model, display="none")
    assert log.status == "success", log.error
    assert tool_replies(log)[0].text == "solver\n/task\ncopied"
    with Client(fleet.url) as cage:
        assert list(cage.images()) == []


def test_a_dockerfile_and_the_settings_beside_it_find_each_other(tmp_path):
    (folder := tmp_path / "task").mkdir()
    (folder / "goldcage.toml").write_text('profile = "net"\ndockerfile = "Dockerfile"')
    both = [Config.of(str(folder / name)) for name in ("Dockerfile", "goldcage.toml")]
    assert both == [Config(profile="net", dockerfile=str(folder / "Dockerfile"))] * 2
