"""Finds a tenant's own image for an attempt."""

from contextlib import suppress

from goldcage_core.errors import HostError, InvalidAction, SnapshotDamaged, Unavailable
from goldcage_core.ledger.images import records
from goldcage_core.ledger.images.records import ImageRecord, Images
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_core.objectstore import Missing
from goldcage_workers.images.publishing import pulling
from goldcage_workers.images.store import Image, ImageStore


def claimed_image(claim: Claim, images: ImageStore, name: str) -> Image:
    """Gives the image that had the name when the job was claimed."""
    if not (claim.own and claim.own.image):  # The operator's of that name is another image.
        raise InvalidAction(
            f"{name!r} was deleted, or expired, while the job waited", field="image"
        )
    return pulled(claim, images, records.read(claim.own.image))


def snapshots_image(snapshot: SnapshotRecord, images: ImageStore) -> Image:
    """Gives the image that the snapshot was taken on, whatever has become of its name."""
    with suppress(Missing):
        if snapshot.image_record:
            return pulling(images).own(snapshot.tenant, snapshot.image_record)
    raise SnapshotDamaged(
        f"snapshot {snapshot.id} is damaged: its image {snapshot.image!r} is not in the store; "
        "use another"
    )


def pulled(claim: Claim, images: ImageStore, record: ImageRecord) -> Image:
    try:
        return pulling(images).own(claim.job.tenant, record)
    except Missing:
        now = Images(claim.connection).find(claim.job.tenant, record.name)
        if now and now.id == record.id:
            raise HostError(f"image {record.name!r} is not in the store; build it again") from None
        # The job goes back at no cost, and its next attempt sees how the name stands.
        raise Unavailable(f"image {record.name!r} changed while it was pulled") from None
