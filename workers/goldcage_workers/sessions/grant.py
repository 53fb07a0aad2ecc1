"""What the worker's policy granted a session, and whether an edit has taken any of it back.

Judging each step is not enough: a background process keeps the sandbox's network and tools.
"""

import math
from collections.abc import Mapping, Sequence
from time import monotonic

from goldcage_core.contract.operation_jobs import times_asked
from goldcage_core.contract.options import SHAPE, USUAL_USER
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.images.builds import with_bases
from goldcage_core.ledger.records import Spec
from goldcage_core.ledger.sessions.steps import check_allowed
from goldcage_core.policy import Decision, Policy, Profile, Secret, hosts

WITHDRAWN = "its worker's policy no longer allows it"


class Grant:
    """What the policy granted a session at its opening.

    It raises `InvalidAction` on construction if the policy allows no such session. `age` is the
    seconds for which earlier workers held it.
    """

    def __init__(
        self,
        policy: Policy,
        spec: Spec,
        tenant: str,
        risk: Risk,
        bases: Sequence[str] = (),
        age: float = 0,
    ) -> None:
        self._spec, self._tenant, self._risk, self._bases = spec, tenant, risk, bases
        self._first = first = self._decide(policy, times_asked(spec.argv))
        # From here on, what the sandbox has cannot come down to a ceiling.
        held = {name: first.limits.get(name, getattr(spec, name)) for name in SHAPE}
        self._spec = spec.model_copy(update={**held, "image": first.image})
        self._opened = monotonic() - age
        self._judged: tuple[Policy, str | None] = policy, None
        self.lifetime = first.profile.max_lifetime if first.profile else None

    def withdrawn(self, policy: Policy) -> str | None:
        """Says why the session must end under this policy, if it must."""
        if self._judged[0] is not policy:
            self._judged = policy, self._fault(policy)
        return self._judged[1] or self._outlived(policy)

    @property
    def other_user(self) -> bool:
        """Whether anything has run in it as another user than the usual one."""
        return self._spec.user != USUAL_USER

    def extend_to(self, user: str) -> None:
        """Notes that a step runs as this user, whose processes and changes may outlast it."""
        if user != USUAL_USER:
            self._spec = self._spec.model_copy(update={"user": user})

    def _outlived(self, policy: Policy) -> str | None:
        """The ledger keeps the lifetime that it opened with, so a lower one is kept here."""
        profile = policy.profiles.get(self._spec.profile or "")
        most = profile.max_lifetime if profile else None
        if most and most < (self.lifetime or math.inf) and monotonic() - self._opened >= most:
            return f"{WITHDRAWN}: it has been open for its profile's max_lifetime of {most:g} s"
        return None

    def _decide(self, policy: Policy, times: Mapping[str, float]) -> Decision:
        decision = policy.decide(self._spec, tenant=self._tenant, text=b"", operation=True)
        decision = with_bases(
            decision, self._bases, self._spec, b"", policy, tenant=self._tenant, operation=True
        )
        check_allowed(decision, self._tenant, self._spec.profile, times)
        return decision

    def _fault(self, policy: Policy) -> str | None:
        try:
            now = self._decide(policy, {})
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
        "hosts": hosts.covers(new.hosts, old.hosts),
        "packages": set(old.packages) <= set(new.packages),
        "secrets": all(
            _still(secret, new.secrets.get(name)) for name, secret in old.secrets.items()
        ),
        "tools": new.tools is None or (old.tools is not None and set(old.tools) <= set(new.tools)),
        "max_egress_mb": not old.networked or old.max_egress_mb <= new.max_egress_mb,
        "max_connections": not old.networked or old.max_connections <= new.max_connections,
    }
    return next((name for name, still in kept.items() if not still), None)


def _still(old: Secret, new: Secret | None) -> bool:
    """Whether the same value may still go everywhere that it could."""
    return (
        new is not None
        and (new.source, new.header.lower()) == (old.source, old.header.lower())
        and new.plain_http >= old.plain_http
        and hosts.covers(new.hosts, old.hosts)
    )
