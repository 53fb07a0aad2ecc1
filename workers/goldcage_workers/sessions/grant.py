"""What the worker's policy granted a session, and whether an edit has taken any of it back.

Judging each step is not enough: a background process keeps the sandbox's network and tools.
"""

from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.records import Spec
from goldcage_core.ledger.sessions.steps import check_allowed
from goldcage_core.policy import Decision, Policy, Profile

WITHDRAWN = "its worker's policy no longer allows it"


class Grant:
    """What the policy granted a session at its opening.

    It raises `InvalidAction` on construction if the policy allows no such session.
    """

    def __init__(self, policy: Policy, spec: Spec, tenant: str, risk: Risk) -> None:
        self._spec, self._tenant, self._risk = spec, tenant, risk
        self._first = self._decide(policy)
        self._judged: tuple[Policy, str | None] = policy, None
        self.lifetime = self._first.profile.max_lifetime if self._first.profile else None

    def withdrawn(self, policy: Policy) -> str | None:
        """Says why the session must end under this policy, if it must."""
        if self._judged[0] is not policy:
            self._judged = policy, self._fault(policy)
        return self._judged[1]

    def _decide(self, policy: Policy) -> Decision:
        decision = policy.decide(self._spec, tenant=self._tenant, text=b"")
        check_allowed(decision, self._tenant, self._spec.profile)
        return decision

    def _fault(self, policy: Policy) -> str | None:
        try:
            now = self._decide(policy)
        except InvalidAction as error:
            return f"{WITHDRAWN}: {error}"
        if self._risk.below(now.risk):
            return f"{WITHDRAWN}: it now needs {now.risk} risk"
        if (
            self._first.profile
            and now.profile
            and (less := _less(self._first.profile, now.profile))
        ):
            return f"{WITHDRAWN}: its profile's {less} changed"
        return None


def _less(old: Profile, new: Profile) -> str | None:
    """The first of the profile's fields that no longer grants all that it did."""
    kept = {
        "hosts": set(old.hosts) <= set(new.hosts),
        "secrets": all(new.secrets.get(name) == secret for name, secret in old.secrets.items()),
        "tools": new.tools is None or (old.tools is not None and set(old.tools) <= set(new.tools)),
        "image": old.image == new.image,
        "max_egress_mb": not old.hosts or old.max_egress_mb <= new.max_egress_mb,
        "max_connections": not old.hosts or old.max_connections <= new.max_connections,
    }
    return next((name for name, still in kept.items() if not still), None)
