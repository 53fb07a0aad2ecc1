"""Inspect's own checks of a sandbox provider, on gVisor."""

import pytest
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from goldcage import Action

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def one_sandbox(shared):
    provider = registry_find_sandboxenv("goldcage")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_REDIS_URL", shared.url)
        environments = await provider.sample_init("self_check", None, {})
    yield environments["default"]
    await provider.task_cleanup("self_check", None, True)


@pytest.fixture
def sandbox_env(one_sandbox):
    return one_sandbox


async def test_the_checks_ran_on_gvisor(sandbox_env):
    assert (await sandbox_env.session.run(Action.shell("true"))).runtime == "gvisor"
