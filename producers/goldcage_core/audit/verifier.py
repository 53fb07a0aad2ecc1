"""Follows every chain, and says where one was edited, thinned, reordered or cut."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from goldcage_core.audit import chain
from goldcage_core.audit.checkpoints import Checkpoint, Mark
from goldcage_core.audit.reader import Line
from goldcage_core.explain import quote

MAX_FAULTS = 100


@dataclass
class Head:
    """A chain as far as it has been read."""

    seq: int = 0
    hash: str = chain.ORIGIN
    closed: bool = False


@dataclass
class Verdict:
    """What verifying the log found."""

    entries: int = 0
    heads: dict[str, Head] = field(default_factory=dict)
    torn: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """The first `MAX_FAULTS`."""

    def fault(self, place: str, message: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(f"{place}: {message}")

    def checkpoint(self) -> Checkpoint:
        marks = {name: Mark(seq=head.seq, hash=head.hash) for name, head in self.heads.items()}
        return Checkpoint(version=1, time=chain.now(), chains=marks)


def verify(
    lines: Iterable[Line],
    checkpoint: Checkpoint | None = None,
    each: Callable[[dict[str, Any]], None] = lambda entry: None,
) -> Verdict:
    """Checks every chain's hashes and order.

    `each` is given every entry whose own hash is right.
    """
    verdict, marks = Verdict(), checkpoint.chains if checkpoint else {}
    for line in lines:
        if line.torn:
            verdict.torn.append(line.place)
        elif (entry := chain.parse(line.data)) is None or entry["seq"] < 1:
            verdict.fault(line.place, "is not an audit entry")
        elif entry["version"] != chain.FORMAT:
            verdict.fault(line.place, f"is of version {entry['version']}; this release reads 1")
        else:
            intact = chain.intact(line.data)
            head = verdict.heads.setdefault(entry["chain"], Head())
            if fault := _fault(entry, intact, head, marks.get(entry["chain"])):
                verdict.fault(line.place, fault)
            head.seq, head.hash = entry["seq"], entry["hash"]
            head.closed = entry["event"] == "closed"
            verdict.entries += 1
            if intact:
                each(entry)
    for name, mark in marks.items():
        if name not in verdict.heads:
            verdict.fault(f"chain {quote(name, 160)}", "is in the checkpoint, but is gone")
        elif (seq := verdict.heads[name].seq) < mark.seq:
            verdict.fault(
                f"chain {quote(name, 160)}",
                f"was cut: it ends at entry {seq}, and the checkpoint has {mark.seq}",
            )
    return verdict


def _fault(entry: dict[str, Any], intact: bool, head: Head, mark: Mark | None) -> str | None:
    seq = entry["seq"]
    if not intact:
        return f"entry {seq} was edited: it does not match its hash"
    if seq != head.seq + 1:
        return f"entry {seq} stands where {head.seq + 1} should: entries were removed or reordered"
    if entry["prev"] != head.hash:
        return f"entry {seq} does not follow from the one before: one of them was rewritten"
    if head.closed:
        return f"entry {seq} was added after its chain was closed"
    if mark and mark.seq == seq and mark.hash != entry["hash"]:
        return f"entry {seq} is not the one in the checkpoint: the chain was rewritten"
    return None
