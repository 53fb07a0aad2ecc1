"""Profiles, rules and decisions in words."""

import json
from typing import Any

from goldcage_core.contract.action import Action
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.policy import Policy, Profile
from goldcage_core.policy.rules import Rule
from goldcage_core.policy.tables import LIMITS
from goldcage_core.policy.tenants import EVERY, Allowance

_RUNTIMES = {Risk.LOW: "bubblewrap", Risk.MEDIUM: "gvisor", Risk.HIGH: "firecracker"}


def explain(policy: Policy, action: Action, tenant: str) -> dict[str, Any]:
    try:
        decision = policy.decide(action, tenant=tenant)
    except InvalidAction as error:
        return {"allowed": False, "refusal": str(error)}
    profile, wasm = decision.profile or Profile(), action.kind == "wasm"
    return {
        "allowed": True,
        "risk": decision.risk,
        "runtime": "wasm" if wasm else _RUNTIMES[decision.risk],
        "reasons": decision.reasons,
        "profile": action.profile,
        "image": action.module if wasm else decision.image,
        "tools": decision.tools,
        "hosts": profile.hosts,
        "packages": profile.packages,
        "secrets": list(profile.secrets),
        "plain_http": [name for name, secret in profile.secrets.items() if secret.plain_http],
        "ports_refusal": policy.ports_refusal(action.profile),
        "limits": {name: getattr(action, name) for name in LIMITS} | decision.limits,
        "repeatable": decision.repeatable,
    }


def explanation_rows(said: dict[str, Any]) -> list[tuple[str, object]]:
    every = None if said["runtime"] == "wasm" else "all that the image holds"
    again = "runs again" if said["repeatable"] else "runs again only as `retries` allows"
    secrets = (
        f"{name} (also over plain HTTP)" if name in said["plain_http"] else name
        for name in said["secrets"]
    )
    return [
        ("runs at", f"{said['risk']} risk, on {said['runtime']}"),
        *(("because", reason) for reason in said["reasons"]),
        ("image", said["image"]),
        ("tools", ", ".join(said["tools"] or ()) or every),
        ("hosts", ", ".join(said["hosts"]) or "none"),
        ("packages", ", ".join(said["packages"]) or "none"),
        ("secrets", ", ".join(secrets) or "none"),
        ("a session's ports", ports_in_words(said["ports_refusal"])),
        ("limits", _limits(said["limits"])),
        ("if its worker dies", again),
    ]


def profile_lines(profile: Profile, least_risk: Risk) -> list[str]:
    network = "none"
    if profile.networked:
        places = (*profile.hosts, *(f"{each}'s indexes (read-only)" for each in profile.packages))
        network = (
            f"{', '.join(places)}; at most {profile.max_egress_mb:.10g} MiB "
            f"and {profile.max_connections} connections an attempt"
        )
    tenants = "all" if profile.tenants is None else ", ".join(profile.tenants) or "none"
    usual = "base" if profile.min_risk == Risk.LOW else "any"
    lifetime = {} if profile.max_lifetime is None else {"lifetime": profile.max_lifetime}
    return [
        f"Least risk: {least_risk}",
        f"Tenants: {tenants}",
        f"Image: {profile.image or usual}",
        f"Tools: {', '.join(profile.tools or ()) or 'all that the image holds'}",
        f"Network: {network}",
        *(
            f"Secret {name}: in the {secret.header} header, to {', '.join(secret.hosts)}"
            + (", also over plain HTTP" if secret.plain_http else "")
            for name, secret in profile.secrets.items()
        ),
        f"Ceilings: {_limits(profile.ceilings | lifetime) or 'none of its own'}",
    ]


def tenant_line(name: str, allowance: Allowance) -> str:
    who = "Any other tenant" if name == EVERY else f"Tenant {name}"
    jobs, sessions = (
        "any number of" if most is None else f"up to {most:,}"
        for most in (allowance.max_jobs, allowance.max_sessions)
    )
    webhooks = (
        f"webhooks to {', '.join(allowance.webhooks)}" if allowance.webhooks else "no webhooks"
    )
    stored = f"up to {allowance.max_stored_mb:,} MiB stored, " if allowance.max_stored_mb else ""
    kept = f"results kept for up to {allowance.max_keep:,.10g} s, " if allowance.max_keep else ""
    return f"{who}: {jobs} unfinished jobs, {sessions} sessions, {stored}{kept}{webhooks}"


def rule_line(title: str, rule: Rule) -> str:
    effect = "denies" if rule.deny else f"raises to {rule.min_risk}"
    conditions = (f"{name} {json.dumps(value)}" for name, value in rule.conditions().items())
    return f"{title} {effect} on {' and '.join(conditions)}"


def ports_in_words(refusal: str | None) -> str:
    return f"shut: {refusal}" if refusal else "may be reached"


def _limits(limits: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.10g}" for name, value in limits.items())
