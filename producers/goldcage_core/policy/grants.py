"""Holds an action to its profile: it may name a grant, but never widen one."""

import re
from posixpath import basename

from goldcage_core.contract.options import USUAL_CWD, USUAL_USER, Options
from goldcage_core.contract.status import Risk
from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote
from goldcage_core.policy import variables
from goldcage_core.policy.profiles import Profile

BASE = "base"
INTERPRETERS = {"python": "python3", "shell": "bash"}

LOADER = re.compile(r"ld(64)?([-.].*)?\.so(\.[0-9]+)*")
_LOADS_CODE = ("LD_", "GCONV_PATH", "GLIBC_TUNABLES")


def check_tenant(name: str, profile: Profile, tenant: str) -> None:
    if profile.tenants is not None and tenant not in profile.tenants:
        raise InvalidAction(
            f"tenant {quote(tenant)} may not use {name!r}; "
            "ask the operator to add it to that profile's tenants",
            field="profile",
        )


def check_wasm(action: Options, profile: Profile) -> None:
    if action.gives("image"):
        raise InvalidAction("Wasm has no root file system; leave image out", field="image")
    if action.cwd != USUAL_CWD:
        raise InvalidAction("Wasm has only the one folder; leave cwd out", field="cwd")
    for grant in ("secrets", "hosts", "packages", "tools", "image"):
        if getattr(profile, grant):
            raise InvalidAction(
                f"{action.profile!r} has {grant}, which Wasm cannot take, as it has "
                "no network, programs or root file system; use another profile, or none",
                field="profile",
            )


def check_tools(action: Options, kind: str, argv: tuple[str, ...], tools: tuple[str, ...]) -> None:
    whose = f"the tools of profile {action.profile!r}"
    if kind in INTERPRETERS and INTERPRETERS[kind] not in map(basename, tools):
        raise InvalidAction(
            f"{INTERPRETERS[kind]} is not among {whose}; "
            f"send a command that runs one of {quote(', '.join(tools), 200)}",
            field=kind,
        )
    # The dynamic loader has to be present, and would run any file that the action brought.
    if argv and argv[0] not in tools and LOADER.fullmatch(basename(argv[0])[:255]):
        raise InvalidAction(
            f"the dynamic loader is not among {whose}; run a tool itself", field="command"
        )
    for prefix in _LOADS_CODE:
        if any(name.startswith(prefix) for name in action.env):
            raise InvalidAction(
                f"{prefix.replace('LD_', 'LD_*')} could load other code into {whose}; leave it out",
                field="env",
            )


def check_env(action: Options, profile: Profile) -> None:
    """Refuses a variable that the proxy would give another value."""
    if not (profile.networked and action.env):
        return
    ours = variables.for_grants(profile.hosts, profile.packages)
    for name, value in action.env.items():
        if name in profile.secrets or ours.get(name, value) != value:
            purpose = "a secret" if name in profile.secrets else "its proxy"
            raise InvalidAction(
                f"profile {action.profile!r} sets {name} for {purpose}; leave it out", field="env"
            )


def check_image(action: Options, profile: Profile, risk: Risk) -> None:
    """Refuses an image that the profile does not grant."""
    if not action.gives("image") or action.image == (profile.image or BASE):
        return
    if profile.image:
        raise InvalidAction(
            f"profile {action.profile!r} runs {profile.image!r} only; leave image out",
            field="image",
        )
    if risk == Risk.LOW:
        raise InvalidAction(
            f"profile {action.profile!r} grants low risk for the base image only; "
            "ask for a higher risk, or for a profile that names the image",
            field="image",
        )


def check_user(action: Options, profile: Profile, risk: Risk, *, allowed: bool) -> None:
    """Refuses any user but the usual one where root is not allowed, as any may be root's name."""
    if action.user == USUAL_USER:
        return
    if not allowed:
        why = "the policy has root = false"
    elif not profile.root:
        why = f"profile {action.profile!r} has root = false"
    elif profile.tools:
        why = f"profile {action.profile!r} has a list of tools"
    elif risk == Risk.LOW:
        why = "low risk shares the host's kernel"
    else:
        return
    raise only_the_usual_user(why)


def only_the_usual_user(why: str) -> InvalidAction:
    return InvalidAction(f"{why}, so only {USUAL_USER!r} may run; leave user out", field="user")


def ports_refusal(name: str, profile: Profile) -> str | None:
    """Says why the profile shuts its sessions' ports, if it does.

    Whoever reaches a port can have its server spend the secrets, or feed the tools, unrecorded.
    """
    if profile.ports is not None:
        return None if profile.ports else f"profile {name!r} has ports = false"
    if profile.secrets or profile.tools:
        held = "secrets" if profile.secrets else "a list of tools"
        return f"profile {name!r} has {held}, and does not say ports = true"
    return None


def no_ports(why: str) -> InvalidAction:
    return InvalidAction(f"{why}, so no port can be reached; ask the operator to allow ports")


def lowered_limits(action: Options, profile: Profile) -> dict[str, float]:
    """The unsaid limits that come down to a ceiling. One that was given is refused instead."""
    lowered = {}
    for name, most in profile.ceilings.items():
        asked = getattr(action, name)
        if asked <= most:
            continue
        if action.gives(name):
            raise above_ceiling(name, asked, most, action.profile)
        lowered[name] = most
    return lowered


def above_ceiling(name: str, asked: float, most: float, profile: str | None) -> InvalidAction:
    """The refusal of a limit above its ceiling. Released clients go by its exact words."""
    problem = f"profile {profile!r} allows {most:.10g} at most, not {asked:.10g}; ask for less"
    return InvalidAction(problem, field=name, ceiling=most)
