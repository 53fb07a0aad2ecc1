"""A policy's digest, which audit logs hold, changes only when its meaning does."""

import pytest

from goldcage_core.policy import Policy

RELEASED = {"medium": "653cb01e41b4", "high": "19f4194d366a"}
"""By `default_risk`, the first release's digest of one profile that runs at medium."""


def digest(default_risk, **profile):
    return Policy(default_risk=default_risk, profiles={"p": profile}).digest[:12]


@pytest.mark.parametrize("default_risk", RELEASED)
def test_a_profile_that_stays_at_medium_keeps_its_digest(default_risk):
    assert digest(default_risk, min_risk="medium") == RELEASED[default_risk]


def test_an_unsaid_min_risk_changes_the_digest_only_where_it_is_not_medium():
    assert digest("medium") == RELEASED["medium"]
    assert digest("high") not in (RELEASED["high"], digest("high", min_risk="high"))
