"""A report of the controls in force, with what the audit log shows of them."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from goldcage_core.audit import chain
from goldcage_core.audit.checkpoints import Checkpoint
from goldcage_core.audit.reader import Line
from goldcage_core.audit.verifier import Verdict, verify
from goldcage_core.config.text_files import read_bytes
from goldcage_core.policy import Policy, reading
from goldcage_infra.cli.policy import advice
from goldcage_infra.cli.views import policy as policy_views
from goldcage_infra.terminal import counts, one_line

DISCLAIMER = (
    "This report describes technical measures and the evidence for them. It is not legal advice, "
    "and it does not show compliance with the EU's AI Act, the GDPR or any other law."
)
BUILT_IN = (
    "Every action runs in a sandbox at least as strong as its risk. None runs without one.",
    "A sandbox has no network, host file, host variable or secret that a profile does not grant.",
    "Time, memory, processors, disk and output are limited from outside the sandbox.",
    "A secret's value is put in by a proxy outside the sandbox, for that secret's hosts alone.",
    "A secret travels only over TLS, unless its profile is shown below to allow plain HTTP.",
    "Each worker enforces its own copy of the policy, and records an action before it begins.",
    "A job's content is erased when its `keep` ends or it is deleted. The audit log holds none.",
)
NOT_SHOWN = (
    "Actions that no worker saw: cancelled or expired in the queue, or sent with no valid key.",
    "Chains in another host's spool, or in another archive.",
    "Who may reach Redis and the hosts, and whether their disks, backups and links are encrypted.",
    "Whether the sandboxes hold on these hosts. `goldcage drill` tests that.",
    "What data the actions handled, on what legal basis, and under whose oversight.",
)
_TITLES = {
    "endings": "Endings",
    "refusals": "Refused at submission",
    "omitted": "Events that were only counted",
    "connections": "Connections",
    "secrets": "Secrets used",
    "ports": "Sessions' ports",
}
_COUNTED = {
    "tenant": "Tenants",
    "risk": "Risks",
    "runtime": "Runtimes",
    "profile": "Profiles",
    "image_digest": "Images",
    "policy": "Policies",
}
_REMEMBERED = 100_000
"""Endings that a later entry may take back. A writer does so at once, or after one outage."""


class _Tally:
    def __init__(self) -> None:
        self.first = self.last = ""
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._endings: OrderedDict[object, str] = OrderedDict()
        self._announced: dict[object, list[dict[str, Any]]] = {}
        """The decisions that were recorded ahead, and that no ending has repeated yet."""

    def add(self, entry: dict[str, Any]) -> None:
        time, event = entry["time"], entry["event"]
        self.first, self.last = min(self.first or time, time), max(self.last, time)
        attempt = entry.get("job_id"), entry.get("attempt")
        # An action that was carried from another worker has begun only once.
        self.counts["events"][event] += not (event == "began" and entry.get("carried"))
        if event == "began":
            self.counts["events"]["shared_kernel"] += bool(entry.get("shared_kernel"))
            for name in _COUNTED:
                self.counts[name][str(entry.get(name) or "none")] += 1
        elif event == "refused":
            self.counts["refusals"][str(entry.get("refusal"))] += 1
        elif event == "port":
            self.counts["ports"]["refused" if entry.get("denial") else "opened"] += 1
        elif event == "omitted":
            self.counts["omitted"][str(entry.get("of"))] += entry.get("count", 0)
        elif event in ("ended", "dropped"):
            self._end(attempt, str(entry.get("status")))
        # A session's end has some too: what its processes reached after its last step.
        if decisions := entry.get("egress"):
            owner = entry.get("session") or attempt
            if event == "egress":
                self._announced.setdefault(owner, []).extend(decisions)
                return
            self._count(decisions)
            told = {_place(each) for each in decisions}
            if rest := [
                each for each in self._announced.pop(owner, ()) if _place(each) not in told
            ]:
                self._announced[owner] = rest

    def finish(self) -> None:
        """Counts what the attempts of killed workers reached."""
        while self._announced:
            self._count(self._announced.popitem()[1])

    def _end(self, attempt: object, status: str) -> None:
        if earlier := self._endings.pop(attempt, None):
            self.counts["endings"] -= Counter([earlier])
        self.counts["endings"][status] += 1
        self._endings[attempt] = status
        if len(self._endings) > _REMEMBERED:
            self._endings.popitem(last=False)

    def _count(self, decisions: list[dict[str, Any]]) -> None:
        for each in decisions:
            verdict = "allowed" if each["allowed"] else "refused"
            self.counts["connections"][verdict] += each.get("connections", 1)
            self.counts["secrets"].update(each.get("secrets", ()))


def _place(decision: dict[str, Any]) -> tuple[object, ...]:
    return decision.get("host"), decision.get("port"), decision["allowed"]


def integrity(verdict: Verdict, checkpoint: Checkpoint | None) -> dict[str, Any]:
    return {
        "intact": not verdict.faults,
        "entries": verdict.entries,
        "chains": len(verdict.heads),
        "unclosed": [name for name, head in verdict.heads.items() if not head.closed],
        "torn": verdict.torn,
        "faults": verdict.faults,
        "checkpoint": checkpoint and checkpoint.time,
    }


def integrity_lines(found: dict[str, Any]) -> Iterator[str]:
    yield from found["faults"]
    state = "intact" if found["intact"] else "NOT INTACT"
    yield f"The log is {state} (entries: {found['entries']:,}, chains: {found['chains']:,})."
    if found["unclosed"]:
        yield f"Chains whose writers still run, or were killed: {len(found['unclosed']):,}."
    for place in found["torn"]:
        yield f"{place}: an unfinished last line, as a killed writer leaves; it is no entry."
    if found["checkpoint"]:
        yield f"It was compared with the checkpoint of {found['checkpoint']}."
    else:
        yield "With no checkpoint, a cut tail or a chain rewritten whole would not show."


def gather(
    policy_path: Path | None, lines: Iterable[Line], checkpoint: Checkpoint | None
) -> dict[str, Any]:
    policy, warnings = Policy(), []
    if policy_path:
        read = reading.read(read_bytes(policy_path))
        policy, warnings = reading.sound(read, policy_path), advice.warnings(read)
    tally = _Tally()
    verdict = verify(lines, checkpoint, tally.add)
    tally.finish()
    ran_under = tally.counts["policy"]
    return {
        "version": 1,
        "time": chain.now(),
        "disclaimer": DISCLAIMER,
        "built_in": BUILT_IN,
        "policy": {
            "file": policy_path and str(policy_path),
            "digest": policy.digest,
            "default_risk": policy.default_risk,
            "share_kernel": policy.share_kernel,
            "ports": policy.ports,
            "ports_refusals": {name: policy.ports_refusal(name) for name in policy.profiles},
            "profiles": {
                name: policy_views.profile_lines(it, policy.least_risk(it))
                for name, it in policy.profiles.items()
            },
            "tenants": [
                policy_views.tenant_line(name, policy.allowance(name)) for name in policy.tenants
            ],
            "rules": [policy_views.rule_line(*each) for each in policy.titled_rules()],
            "warnings": [f"{each.field}: {each.message}" for each in warnings],
        },
        "evidence": {
            "first": tally.first or None,
            "last": tally.last or None,
            "under_other_policies": ran_under.total() - ran_under[policy.digest],
            **{name: tally.counts[name] for name in ("events", *_TITLES, *_COUNTED)},
        },
        "integrity": integrity(verdict, checkpoint),
        "not_shown": NOT_SHOWN,
    }


def as_text(report: dict[str, Any]) -> Iterator[str]:
    """Writes the report as plain text, so that a name from a policy or a log stays a name."""
    policy = report["policy"]
    yield from (f"Goldcage: controls in force at {report['time']}", "", report["disclaimer"])
    yield from _section("Built in", report["built_in"])
    yield from _section("Policy", _policy(policy))
    for name, lines in policy["profiles"].items():
        ports = policy_views.ports_in_words(policy["ports_refusals"][name])
        yield from _section(f"Profile {name}", [*lines, f"Sessions' ports: {ports}"])
    yield from _section("Tenants", policy["tenants"])
    yield from _section("Rules", policy["rules"])
    yield from _section("Warnings about the policy", policy["warnings"])
    yield from _section("What the audit log shows", _evidence(report["evidence"]))
    yield from _section("Integrity of the audit log", integrity_lines(report["integrity"]))
    yield from _section("Not shown here", report["not_shown"])


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return ["", title, *([f"  - {one_line(line)}" for line in lines] or ["  - None."])]


def _policy(policy: dict[str, Any]) -> Iterator[str]:
    yield f"File: {policy['file'] or 'none, so the defaults apply'}"
    yield f"Digest: {policy['digest']}"
    yield f"Risk when an action names no profile: {policy['default_risk']} (Wasm: low)"
    yield f"A batch may ask to share a kernel: {'yes' if policy['share_kernel'] else 'no'}"
    yield f"Sessions' ports may be reached: {'yes' if policy['ports'] else 'no'}"


def _evidence(seen: dict[str, Any]) -> Iterator[str]:
    if not seen["first"]:
        return
    events = seen["events"]
    yield f"Period: {seen['first']} to {seen['last']}"
    yield f"Actions begun: {events['began']:,}; in a shared kernel: {events['shared_kernel']:,}"
    yield f"Begun under another policy than the one above: {seen['under_other_policies']:,}"
    yield f"Sent up to a higher risk: {events['sent_up']:,}"
    yield f"Deletions: {events['deleted']:,}"
    for name, title in (_TITLES | _COUNTED).items():
        yield f"{title}: {counts(seen[name]) or 'none'}"
