"""A profile's `packages`, as the policy reads and judges it."""

import pytest

from goldcage import Action, EgressDecision, InvalidAction, Result, Risk
from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError
from goldcage_core.policy import Policy, Profile
from goldcage_infra.cli.policy import suggest
from goldcage_infra.cli.views.policy import profile_lines
from goldcage_workers.images.store import ImageStore

POLICY = Policy(profiles={"p": {"packages": ["pip"]}})


def test_a_list_reads_alike_however_it_is_written(load):
    one, other = (
        load(f"[profiles.p]\npackages = {text}")
        for text in ('["pip", "apt"]', '["APT", " Pip", "pip"]')
    )
    assert (one.profiles["p"].packages, one.digest) == (("apt", "pip"), other.digest)
    assert load('[profiles.p]\npackages = "pip"').digest == POLICY.digest != one.digest
    with pytest.raises(ConfigError, match=r"packages.*pip"):
        load('[profiles.p]\npackages = ["pandas"]')


def test_the_grant_is_a_network_that_is_safe_to_use_again():
    assert POLICY.decide(Action.shell("", profile="p")).repeatable
    strict = Policy(profiles=POLICY.profiles, rules=[{"network": True, "min_risk": "high"}])
    assert strict.decide(Action.shell("", profile="p")).risk == "high"
    assert "Network: pip's indexes (read-only); at most" in "".join(
        profile_lines(Profile(packages=["pip"]), Risk.MEDIUM)
    )


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (Action.wasm(b"\0asm\1\0\0\0", profile="p"), "has packages, which Wasm cannot take"),
        (Action.shell("", profile="p", env={"PIP_CONFIG_FILE": "x"}), "sets PIP_CONFIG_FILE"),
        (Action.shell("", profile="p", env={"https_proxy": "x"}), "sets https_proxy"),
    ],
)
def test_what_would_not_work_is_refused(action, words):
    with pytest.raises(InvalidAction, match=words):
        POLICY.decide(action)


def test_a_draft_grants_the_packages_that_were_used_and_not_their_hosts(load):
    use = suggest.Use(POLICY)
    read = EgressDecision(
        host="a.example", port=443, allowed=True, reason="a package index for pip"
    )
    result = Result(job_id="", status="succeeded", risk=Risk.MEDIUM, egress=[read])
    use.add("default", Action.shell("", profile="p"), result)
    drafted = load("\n".join(suggest.draft(use, ImageStore(Settings.load().home)).toml("d")))
    assert (drafted.profiles["d"].packages, drafted.profiles["d"].hosts) == (("pip",), ())
