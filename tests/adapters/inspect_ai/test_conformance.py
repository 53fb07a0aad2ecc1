"""Inspect's own checks of a sandbox provider, on gVisor."""

import re

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from goldcage import Action
from tests.support.paths import CHECKOUT

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NEED_ROOT = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(scope="module")
async def one_sandbox(shared):
    provider = registry_find_sandboxenv("goldcage")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_REDIS_URL", shared.url)
        environments = await provider.sample_init("self_check", None, {})
    yield environments["default"]
    await provider.task_cleanup("self_check", None, True)


@pytest.fixture
def sandbox_env(request, one_sandbox):
    if request.node.originalname in NEED_ROOT:
        reason = "an action never becomes root"
        request.node.add_marker(
            pytest.mark.xfail(reason=reason, strict=True, raises=SandboxUserUnsupportedError)
        )
    return one_sandbox


async def test_the_checks_ran_on_gvisor(sandbox_env):
    assert (await sandbox_env.session.run(Action.shell("true"))).runtime == "gvisor"


def test_the_manual_lists_each_expected_failure_with_a_reason():
    manual = (CHECKOUT / "docs/agents.md").read_text()
    assert set(re.findall(r"^\| `(test_\w+)` \| \w.+ \|$", manual, re.MULTILINE)) == NEED_ROOT
    assert set(self_check.__all__) > NEED_ROOT
