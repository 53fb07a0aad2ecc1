"""The policy as a whole, and its decision about an action."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from pydantic import Field, field_validator

from goldcage_core.contract.action import Action, Outline
from goldcage_core.contract.options import SHAPE, AnyCaseRisk, Name, Options, destination
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import nearest, quote
from goldcage_core.policy import grants, hosts
from goldcage_core.policy.profiles import Hosts, Profile
from goldcage_core.policy.rules import MAX_PHRASES, STEP_KINDS, Request, Rule
from goldcage_core.policy.tables import LIMITS, Table, Whole
from goldcage_core.policy.tenants import EVERY, Allowance, TenantName

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Decision:
    """Where and how an action may run, as a policy decided it."""

    risk: Risk
    reasons: list[str]
    """Any limit that was lowered, then why that risk. The last one settled it."""
    risk_cause: str
    """What settled the risk, as a clause: "profile 'net' needs high"."""
    repeatable: bool
    """Whether the action can change nothing outside its sandbox, and so is safe to run again."""
    image: str = grants.BASE
    """For Wasm, the registered module's name if there is one."""
    tools: tuple[str, ...] | None = None
    profile: Profile | None = None
    limits: dict[str, float] = field(default_factory=dict)
    """Options to run the action with in place of unsaid ones that a ceiling lowers."""
    allowance: Allowance = field(default_factory=Allowance)
    """The tenant's. The ledger enforces its quotas."""
    snapshot: str | None = None
    """The id of the snapshot that it starts from."""
    own_image: bool = False
    """Whether that snapshot's image is its tenant's own."""
    unbound: Mapping[str, object] = field(default_factory=dict)
    """The options that its snapshot has a say in, as they were asked for. None is unsaid."""
    snapshot_gone: bool = False
    """Whether its snapshot was not found, so that it can only repeat an accepted submit."""


class Policy(Table):
    """The operator's profiles, rules and tenants, which decide each action's risk and grants."""

    version: Whole = FORMAT
    default_risk: AnyCaseRisk = Risk.MEDIUM
    share_kernel: bool = True
    root: bool = Field(default=True, strict=True)
    ports: bool = Field(default=True, strict=True)
    registries: Hosts = ()
    """Those that tenants' builds may pull images from."""
    profiles: dict[Name, Profile] = {}
    rules: tuple[Rule, ...] = Field(default=(), max_length=1000)
    tenants: dict[TenantName, Allowance] = {}

    @cached_property
    def digest(self) -> str:
        """Names what the policy says, however its file is laid out."""
        said = self.model_dump(mode="json", exclude_defaults=True)
        # Audit logs hold digests in which a profile without `min_risk` is one that runs at medium.
        for name, profile in said.get("profiles", {}).items():
            least = profile.pop("min_risk", None)
            if self.least_risk(self.profiles[name]) != Risk.MEDIUM:
                profile["min_risk"] = least
        return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()

    def decide(
        self,
        action: Outline,
        *,
        tenant: str = "default",
        text: bytes | None = None,
        operation: bool = False,
    ) -> Decision:
        """Decides where and how an action may run.

        Raises `InvalidAction` for an action that may not run at all.

        `text` is the script. An `Action` holds its own; any other outline needs it given.
        With `operation`, it stands for a session's opening or file call. Nothing runs then, so
        rules see only what is the session's.
        """
        if text is None:
            if not isinstance(action, Action):
                raise TypeError("a stored action's text must be given")
            text = action.source
        # Only at submission: a worker's copy must not deny a job for what becomes of its result.
        if action.webhook and isinstance(action, Action):
            self.check_webhook(action.webhook, tenant)
        if action.gives("keep") and isinstance(action, Action) and not operation:
            self.allowance(tenant).check_keep(action.keep)
        named = self._profile(action.profile, tenant)
        profile = named or _nothing_granted()
        if action.kind == "wasm":
            grants.check_wasm(action, profile)
        elif profile.tools:
            grants.check_tools(action, action.kind, action.argv, profile.tools)
        grants.check_env(action, profile)
        limits = grants.lowered_limits(action, profile) if named else {}
        image = action.module or profile.image or action.image

        risk, cause = self._least_risk(action, action.kind, named)
        reasons = [cause]
        if action.risk:
            asked = f"the action asked for {action.risk}"
            if action.risk.below(risk):
                reasons = [asked, f"raised: {cause}"]
            else:
                risk, cause, reasons = action.risk, asked, [asked]
        held = action.model_copy(update=limits) if limits else action
        for title, rule in self._matching(held, tenant, image, profile, text, operation):
            if rule.min_risk is None:
                raise InvalidAction(f"denied by {title} of the policy")
            if risk.below(rule.min_risk):
                risk, cause = rule.min_risk, f"{title} needs {rule.min_risk}"
                reasons.append(f"raised: {cause}")

        if action.kind == "wasm" and risk != Risk.LOW:
            raise InvalidAction(f"no runtime above low runs Wasm, but {cause}", field="risk")
        grants.check_image(action, profile, risk)
        grants.check_user(action, profile, risk, allowed=self.root)
        lowered = [f"the profile lowers {name} to {most:.10g}" for name, most in limits.items()]
        return Decision(
            risk=risk,
            reasons=lowered + reasons,
            risk_cause=cause,
            repeatable=not profile.hosts,  # Package indexes are only read.
            image=image,
            tools=profile.tools,
            profile=named,
            limits=limits,
            allowance=self.allowance(tenant),
        )

    def least_risk(self, profile: Profile) -> Risk:
        """The least risk of a process under the profile."""
        return profile.min_risk or self.default_risk

    def allowance(self, tenant: str) -> Allowance:
        own, usual = self.tenants.get(tenant), self.tenants.get(EVERY)
        return own.over(usual) if own and usual else own or usual or _nothing_said()

    def ports_refusal(self, profile: str | None) -> str | None:
        """Says why a session under that profile has no ports, if it has none."""
        if not self.ports:
            return "the policy has ports = false"
        if profile is None:
            return None
        if profile not in self.profiles:
            return f"the policy has no profile {profile!r}"
        return grants.ports_refusal(profile, self.profiles[profile])

    def webhook_hosts(self, tenant: str) -> tuple[str, ...]:
        return self.allowance(tenant).webhooks or ()

    def check_webhook(self, url: str, tenant: str) -> None:
        """Raises `InvalidAction` unless the tenant's webhooks may go to `url`."""
        try:
            host, port = destination(url)
        except ValueError as error:
            raise InvalidAction(str(error), field="webhook") from None
        if not hosts.allows(self.webhook_hosts(tenant), host, port):
            place = hosts.pattern_for(host, None if port in hosts.WEB_PORTS else port)
            raise InvalidAction(
                f"the policy does not allow {quote(place)}; "
                f"ask the operator to add it to the webhooks of tenant {quote(tenant)}",
                field="webhook",
            )

    def titled_rules(self) -> list[tuple[str, Rule]]:
        return [
            (f"rule {rule.name!r}" if rule.name else f"rule {number}", rule)
            for number, rule in enumerate(self.rules, 1)
        ]

    def _profile(self, name: str | None, tenant: str) -> Profile | None:
        if name is None:
            return None
        if name not in self.profiles:
            open_to_it = [
                each
                for each, profile in self.profiles.items()
                if profile.tenants is None or tenant in profile.tenants
            ]
            hint = nearest(name, open_to_it)
            raise InvalidAction(f"the policy has no profile {quote(name)}; {hint}", field="profile")
        grants.check_tenant(name, self.profiles[name], tenant)
        return self.profiles[name]

    def _least_risk(self, action: Options, kind: str, profile: Profile | None) -> tuple[Risk, str]:
        if kind == "wasm" and not (profile and profile.min_risk):
            return Risk.LOW, "Wasm runs at low risk"
        if profile:
            risk = self.least_risk(profile)
            return risk, f"profile {action.profile!r} needs {risk}"
        return self.default_risk, f"the policy's default risk is {self.default_risk}"

    def _matching(
        self,
        action: Outline,
        tenant: str,
        image: str,
        profile: Profile,
        text: bytes,
        operation: bool,
    ) -> list[tuple[str, Rule]]:
        if not self.rules:
            return []
        request = Request(
            options=action,
            kinds=STEP_KINDS if operation else frozenset((action.kind,)),
            limits=SHAPE if operation else LIMITS,
            tenant=tenant,
            image=image,
            profile=profile,
            texts=() if operation else (text, " ".join((*action.argv, *action.args)).encode()),
            sought=_phrases(self.rules),
        )
        return [(title, rule) for title, rule in self.titled_rules() if rule.matches(request)]

    @field_validator("version")
    @classmethod
    def _known(cls, version: int) -> int:
        if version != FORMAT:
            raise ValueError(f"this release reads version {FORMAT}, not {version}")
        return version

    @field_validator("default_risk")
    @classmethod
    def _not_low(cls, risk: Risk) -> Risk:
        if risk == Risk.LOW:
            raise ValueError("low shares the host's kernel, so only a profile can grant it")
        return risk

    @field_validator("rules")
    @classmethod
    def _few_phrases(cls, rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        if (count := len(_phrases(rules))) > MAX_PHRASES:
            raise ValueError(f"they look for {count} phrases in text; the limit is {MAX_PHRASES}")
        return rules


@cache
def _nothing_granted() -> Profile:
    return Profile()


@cache
def _nothing_said() -> Allowance:
    return Allowance()


def _phrases(rules: tuple[Rule, ...]) -> set[str]:
    return {phrase for rule in rules for phrase in rule.text or ()}
