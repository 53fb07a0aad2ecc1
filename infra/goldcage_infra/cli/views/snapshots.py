"""Snapshots, as tables."""

from collections.abc import Iterable
from typing import Any

from goldcage_core.contract.snapshots import Snapshot
from goldcage_infra.cli.views.storage import size
from goldcage_infra.terminal import clock, print_table

_COLUMNS = ("id", "name", "holds", "risk", "image", "size", "stored", "created", "expires")


def print_list(snapshots: Iterable[Snapshot]) -> None:
    """Prints snapshots, one on each line."""
    print_table(_COLUMNS, ([facts[name] for name in _COLUMNS] for facts in map(_facts, snapshots)))


def print_snapshot(snapshot: Snapshot) -> None:
    facts = _facts(snapshot).items()
    print_table((), [(name.replace("_", " "), value) for name, value in facts if value])


def _facts(snapshot: Snapshot) -> dict[str, Any]:
    facts = snapshot.model_dump(
        mode="json", exclude={"memory", "size", "stored_bytes", "created_at", "expires_at"}
    )
    return facts | {
        "holds": "memory and files" if snapshot.memory else "files",
        "size": size(snapshot.size),
        "stored": size(snapshot.stored_bytes),
        "created": clock(snapshot.created_at),
        "expires": snapshot.expires_at and clock(snapshot.expires_at),
    }
