"""Who may run as root, and what `user` and `cwd` may be."""

from pathlib import PurePath

import pytest

from goldcage import Action, InvalidAction
from goldcage_core.policy import Policy
from tests.core.policy.test_sessions import granted

PROFILES = {
    "plain": {},
    "closed": {"root": False},
    "low": {"min_risk": "low"},
    "ls": {"tools": "ls"},
}


@pytest.mark.parametrize("user", ["root", 0, "toor", "sandbox:0"])
@pytest.mark.parametrize(
    ("top", "profile", "why"),
    [
        (False, None, "the policy has root = false"),
        (False, "plain", "the policy has root = false"),
        (True, "closed", "profile 'closed' has root = false"),
        (True, "low", "low risk"),
        (True, "ls", "a list of tools"),
    ],
)
def test_where_root_is_forbidden_only_the_usual_user_runs(top, profile, why, user):
    policy = Policy(root=top, profiles=PROFILES)
    policy.decide(Action.command(["ls"], profile=profile, user="sandbox"))
    with pytest.raises(InvalidAction, match=why) as refusal:
        policy.decide(Action.command(["ls"], profile=profile, user=user))
    assert refusal.value.field == "user"


def test_root_is_allowed_above_low_risk():
    policy = Policy(profiles=PROFILES)
    assert policy.decide(Action.shell("", user="root")).risk == "medium"
    assert policy.decide(Action.shell("", user="root", profile="low", risk="high")).risk == "high"


def test_forbidding_root_ends_the_sessions_in_which_it_has_run(ledger):
    closed = Policy(profiles={"p": {"root": False}})
    plain, stepped = granted(ledger, {}), granted(ledger, {})
    plain.extend_to("sandbox")
    stepped.extend_to("root")
    assert plain.withdrawn(closed) is None
    assert "root = false" in stepped.withdrawn(closed)
    assert "root = false" in granted(ledger, {}, user="root").withdrawn(closed)


@pytest.mark.parametrize("user", ["", "a b", "-u", "a:b:c", "a\n", "x" * 65, True, -1])
def test_what_is_no_user_is_refused(user):
    with pytest.raises(InvalidAction, match="user"):
        Action.shell("", user=user)


@pytest.mark.parametrize("cwd", ["", "a\0", "/" + "x" * 1024, "\udcff"])
def test_what_is_no_folder_is_refused(cwd):
    with pytest.raises(InvalidAction, match="cwd"):
        Action.shell("", cwd=cwd)


@pytest.mark.parametrize("cwd", ["/app/", "//app", "/x/../app", PurePath("/app")])
def test_a_folder_has_one_spelling(cwd):
    assert Action.shell("", cwd=cwd).cwd == "/app"
