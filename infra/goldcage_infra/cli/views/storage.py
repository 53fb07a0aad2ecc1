"""The room of Redis and of the store, and what tenants hold of it."""

from typing import Any

from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.contract.times import moment
from goldcage_core.ledger.storage import Freed, HeldUpload, Holder, StorageStanding
from goldcage_infra.terminal import clock, notice, print_table, stamp


def standing_json(standing: StorageStanding) -> dict[str, Any]:
    return standing.model_dump(mode="json") | {"problem": standing.problem}


def print_standing(standing: StorageStanding) -> None:
    print_table(
        ("storage", "used", "reserved", "free", "capacity"),
        (
            (name, *map(size, (room.used, room.reserved, room.free, room.capacity)))
            for name, room in (("Redis", standing.redis), ("store", standing.store))
            if room
        ),
    )
    if standing.holders:
        print()
        _print_holders(standing.holders)
    if standing.problem:
        notice(standing.problem)
    if standing.waiting:
        notice(f"jobs that wait for room: {standing.waiting:,}; `goldcage storage free` makes some")


def tenant_json(holder: Holder, uploads: list[HeldUpload]) -> dict[str, Any]:
    listed = [
        {"id": each.id, "size": each.size, "expires_at": stamp(moment(each.expires))}
        for each in uploads
    ]
    return holder.model_dump(mode="json") | {"uploads": listed}


def print_tenant(holder: Holder, uploads: list[HeldUpload]) -> None:
    _print_holders([holder])
    if uploads:
        print()
        print_table(
            ("upload", "size", "expires"),
            ((each.id, size(each.size), clock(moment(each.expires))) for each in uploads),
        )


def images_json(images: list[ImageInfo], cached: int) -> dict[str, Any]:
    shown = {"name", "stored_bytes", "created_at", "expires_at"}
    listed = [each.model_dump(mode="json", include=shown) for each in images]
    return {"images": listed, "build_cache_bytes": cached}


def print_images(images: list[ImageInfo], cached: int) -> None:
    rows = [(each.name, size(each.stored_bytes), clock(each.created_at)) for each in images]
    if cached:
        rows.append(("(build cache)", size(cached), ""))
    if rows:
        print()
        print_table(("image", "size", "built"), rows)


def snapshots_json(snapshots: list[Snapshot], saved_sessions: int) -> dict[str, Any]:
    shown = {"id", "name", "size", "stored_bytes", "created_at", "expires_at"}
    listed = [each.model_dump(mode="json", include=shown) for each in snapshots]
    return {"snapshots": listed, "saved_sessions": saved_sessions}


def print_snapshots(snapshots: list[Snapshot], saved_sessions: int) -> None:
    if snapshots:
        print()
        print_table(
            ("snapshot", "name", "added", "taken"),
            ((s.id, s.name or "", size(s.stored_bytes), clock(s.created_at)) for s in snapshots),
        )
    if saved_sessions:
        notice(f"sessions with a saved state: {saved_sessions:,}; closing one frees it")


def print_freed(freed: Freed) -> None:
    print_table(
        ("freed", "jobs", "uploads", "batches", "cancelled", "images", "snapshots"),
        [
            (
                size(freed.bytes),
                freed.jobs,
                freed.uploads,
                freed.batches,
                freed.cancelled,
                freed.images,
                freed.snapshots,
            )
        ],
    )


def _print_holders(holders: list[Holder]) -> None:
    print_table(
        ("tenant", "in Redis", "in the store", "reserved", "jobs waiting"),
        (
            (h.tenant, *map(size, (h.redis_bytes, h.store_bytes, h.reserved_bytes)), h.waiting)
            for h in holders
        ),
    )


def size(count: int | None) -> str:
    if count is None:
        return "no limit"
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << shift:
            return f"{count / (1 << shift):.1f} {unit}"
    return f"{count} B"
