"""Drafts the least profile that a set of jobs would have needed."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename
from typing import Any

from goldcage_core.contract.action import Action
from goldcage_core.contract.operations import Start
from goldcage_core.contract.options import MIB, Options
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, HostError, JobNotFound
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.results import Recorded
from goldcage_core.ledger.stubs import Stub
from goldcage_core.policy import Policy, hosts, packages
from goldcage_core.policy.grants import INTERPRETERS
from goldcage_core.policy.profiles import check_tool
from goldcage_infra.cli.policy import scripts
from goldcage_infra.cli.policy.advice import inward, runs_code
from goldcage_workers.images.files import DEFAULT_PATH
from goldcage_workers.images.store import ImageStore

HEADROOM = 2


@dataclass
class Draft:
    """A suggested profile.

    Each setting with its basis, which begins `observed`, `inferred` or `copied`.
    """

    profile: dict[str, Any] = field(default_factory=dict)
    basis: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def put(self, name: str, value: object, basis: str) -> None:
        self.profile[name], self.basis[name] = value, basis

    def toml(self, name: str) -> Iterator[str]:
        yield from (f"# {note}" for note in self.notes)
        yield f"[profiles.{json.dumps(name) if set(name) & set('.@+') else name}]"
        for key, value in self.profile.items():
            yield f"# {self.basis[key]}"
            if key != "secrets":
                yield f"{key} = {json.dumps(value)}"
                continue
            for secret, table in value.items():
                pairs = ", ".join(f"{each} = {json.dumps(item)}" for each, item in table.items())
                yield f"secrets.{secret} = {{ {pairs} }}"


class Use:
    """What some jobs used, summed up one job at a time."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.jobs = 0
        self.risks: set[Risk] = set()
        self.tenants: set[str] = set()
        self.images: set[str] = set()
        self.started: set[str] = set()
        self.mentioned: set[str] = set()
        self.reached: set[str] = set()
        self.packages: set[str] = set()
        self.refused: set[str] = set()
        self.inward: set[str] = set()
        """Listed addresses that are not public, to which a name that was reached may have led."""
        self.secrets: dict[str, dict[str, Any]] = {}
        self.most: dict[str, float] = defaultdict(float)
        self.asked: dict[str, float] = defaultdict(float)

    def add(self, tenant: str, action: Action, result: Result) -> None:
        profile = self._policy.profiles.get(action.profile or "")
        self.jobs += 1
        self.risks.add(result.risk)
        self.tenants.add(tenant)
        if action.kind != "wasm":
            self.images.add((profile and profile.image) or action.image)
            self.started.add(INTERPRETERS.get(action.kind) or action.argv[0])
        if action.kind == "shell":
            self.mentioned |= scripts.programs(action.source)
        elif action.argv and basename(action.argv[0]) in ("sh", "bash"):
            self.mentioned |= scripts.programs("\n".join(action.argv[1:]).encode())

        if profile and result.egress:
            self.inward.update(filter(inward, profile.hosts))
        for each in result.egress:
            if managers := [
                one for one in packages.MANAGERS if each.reason == packages.reason(one)
            ]:
                self.packages.update(managers)
                continue
            if not (name := hosts.canonical(each.host)) or not 0 < each.port < 65536:
                continue
            pattern = hosts.pattern_for(name, each.port)
            (self.reached if each.allowed else self.refused).add(pattern)
            for secret in each.secrets:
                table = self.secrets.setdefault(secret, {"from": f"env:{secret}", "hosts": []})
                table["hosts"] = sorted({*table["hosts"], pattern})
                if profile and (known := profile.secrets.get(secret)):
                    table |= {"from": known.source, "header": known.header}
                    if known.plain_http:
                        table["plain_http"] = True

        used = {
            "timeout": result.timings.run,
            "memory_mb": result.usage.peak_memory_bytes / MIB,
            "egress_mb": sum(each.bytes_sent + each.bytes_received for each in result.egress) / MIB,
            "connections": sum(each.connections for each in result.egress),
        }
        for name, amount in used.items():
            self.most[name] = max(self.most[name], amount)
        for name in ("timeout", "memory_mb", "cpus", "disk_mb"):
            if action.gives(name):
                self.asked[name] = max(self.asked[name], getattr(action, name))


def suggest(ledger: Ledger, jobs: Iterable[Stub], policy: Policy, store: ImageStore) -> Draft:
    linux, wasm, left_out = Use(policy), Use(policy), Counter[str]()
    for job in jobs:
        if job.op not in (None, Start.name):  # A session's opening or file call ran no program.
            continue
        if job.state != Status.SUCCEEDED:
            left_out[job.state] += 1
            continue
        with suppress(JobNotFound):
            if isinstance(found := ledger.results.read(job.id, replicated=False), Recorded):
                use = wasm if job.kind == "wasm" else linux
                use.add(job.tenant, ledger.intake.action(job.id), found.result)
    if not (linux.jobs or wasm.jobs):
        raise GoldcageError(
            "no succeeded job with those labels is still kept; `goldcage jobs` lists what is"
        )
    if linux.jobs and wasm.jobs:
        left_out["Wasm, which needs a profile of its own"] = wasm.jobs
    made = draft(linux if linux.jobs else wasm, store)
    if left_out:
        made.notes.append("Left out: " + ", ".join(f"{n} {why}" for why, n in left_out.items()))
    return made


def draft(use: Use, store: ImageStore) -> Draft:
    made = Draft()
    made.notes.append(f"A draft from {use.jobs:,} succeeded jobs. Read it before you use it:")
    made.notes.append("if one of them misbehaved, what it used is granted here too.")
    risk = max(use.risks, key=list(Risk).index)
    if risk == Risk.LOW and len(use.images) > 1:
        made.put("min_risk", "medium", "inferred: a profile grants low for one image only")
    else:
        made.put("min_risk", risk.value, "observed: the highest risk that any ran at")
    made.put("tenants", sorted(use.tenants), "observed")
    if len(use.images) == 1:
        made.put("image", min(use.images), "observed")
        _tools(made, use, store)
    elif use.images:
        made.notes.append(f"No image or tools: they ran on {', '.join(sorted(use.images))}.")
    if use.reached:
        made.put("hosts", sorted(use.reached), "observed by the proxy, in each job's last attempt")
        if unseen := sorted(use.inward - use.reached):
            made.notes.append(
                "An internal name works only with its address in hosts too. "
                f"Add those that it needs of today's: {', '.join(unseen)}"
            )
        if use.secrets:
            basis = "observed: names and hosts. The rest is today's policy's, or else a guess"
            made.put("secrets", use.secrets, basis)
    if use.packages:
        made.put("packages", sorted(use.packages), "observed by the proxy")
    if use.reached or use.packages:
        _ceiling(made, use, "egress_mb", least=1)
        _ceiling(made, use, "connections", least=4)
    if refused := sorted(use.refused - use.reached):
        shown = ", ".join(refused[:20]) + (", and more" if refused[20:] else "")
        made.notes.append(f"Tried and refused, so not granted: {shown}")
    _ceiling(made, use, "timeout", least=10)
    if use.most["memory_mb"]:
        _ceiling(made, use, "memory_mb", least=128)
    for name in ("cpus", "disk_mb"):
        most = max(use.asked[name], Options.model_fields[name].default)
        made.put(f"max_{name}", most, "copied from what they asked for; use is not measured")
    return made


def _ceiling(made: Draft, use: Use, name: str, least: int) -> None:
    seen, asked = use.most[name], math.ceil(use.asked[name])
    value = max(least, math.ceil(seen * HEADROOM))
    basis = (
        f"inferred: {HEADROOM} times the most observed, {round(seen, 2):g}, and {least} at least"
    )
    if asked > value:
        value, basis = asked, f"copied from a job that asks for it; {round(seen, 2):g} was observed"
    made.put(f"max_{name}", value, basis)


def _tools(made: Draft, use: Use, store: ImageStore) -> None:
    started = set(filter(_can_be_listed, use.started))
    if started != use.started:
        made.notes.append("No tools: a job ran a program of its own, which no list can name.")
        return
    mentioned = set(filter(_can_be_listed, use.mentioned)) - started
    try:
        image = store.get(min(use.images))
        image.rootfs.stat()
    except HostError:
        made.notes.append("The image is not on this host: inferred tools may not be programs.")
    except PermissionError:
        made.notes.append("Only root can read the image: inferred tools may not be programs.")
    else:
        folders = dict(image.env).get("PATH", DEFAULT_PATH).split(":")
        mentioned = {
            tool
            for tool in mentioned
            if any(
                os.path.lexists(f"{image.rootfs}/{os.path.join(each, tool)}") for each in folders
            )
        }
    basis = f"observed: {', '.join(sorted(started))}"
    if mentioned:
        basis += f"; inferred from the scripts' text: {', '.join(sorted(mentioned))}"
    made.put("tools", sorted(started | mentioned), basis)
    made.notes.append("What a program starts in its turn is not traced, so tools may lack some.")
    if runners := [tool for tool in made.profile["tools"] if runs_code(tool)]:
        made.notes.append(f"These can run arbitrary code: {', '.join(runners)}")


def _can_be_listed(tool: str) -> bool:
    with suppress(ValueError):
        return not check_tool(tool).startswith(("/work/", "/tmp/", "/home/"))
    return False
