"""What a worker's own policy makes of builds and of tenants' images, whatever the producer's."""

from types import SimpleNamespace

import pytest

from goldcage import Action, InvalidAction, Risk
from goldcage_core.policy import Policy
from goldcage_workers.attempts.plan import Misplaced, judge, make_plan
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder

RUNTIME = SimpleNamespace(risk=Risk.MEDIUM, runs_wasm=False, shares_kernel=False)


def policy(**tables):
    return Policy.model_validate(tables)


@pytest.fixture
def builder(ledger):
    return Builder(ledger, policy(registries=["registry.example"]))


def test_a_build_is_judged_again(builder):
    claim = builder.started(dockerfile="FROM registry.example/app")
    with pytest.raises(InvalidAction, match="a build runs as root"):
        judge(claim, claim.spec(), builder.policy.model_copy(update={"root": False}), RUNTIME)
    with pytest.raises(InvalidAction, match=r"line 1.*registry\.example"):
        judge(claim, claim.spec(), policy(), RUNTIME)
    with pytest.raises(Misplaced) as moved:
        judge(claim, claim.spec(), policy(default_risk="high", registries=["*.example"]), RUNTIME)
    assert moved.value.destination == ("high", "high-own")


def test_a_profile_that_pins_the_name_or_lists_tools_never_gets_the_tenants_image(builder):
    builder.build()
    builder.submit(Action.shell("true", image="app", profile="online"))
    claim, operators = builder.take(), SimpleNamespace(kind="linux")
    pool = SimpleNamespace(runtime=RUNTIME, images=SimpleNamespace(get={"app": operators}.get))
    pinned = make_plan(claim, claim.spec(), policy(profiles={"online": {"image": "app"}}), pool)
    assert pinned.image is operators
    with pytest.raises(InvalidAction, match="a list of tools holds only on the operator's"):
        make_plan(claim, claim.spec(), policy(profiles={"online": {"tools": ["bash"]}}), pool)
