"""Finds a tenant's own image for an attempt."""

from goldcage_core.errors import HostError, InvalidAction, Unavailable
from goldcage_core.ledger.images import records
from goldcage_core.ledger.images.records import ImageRecord, Images
from goldcage_core.ledger.jobs.claims import Claim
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


def pulled(claim: Claim, images: ImageStore, record: ImageRecord) -> Image:
    try:
        return pulling(images).own(claim.job.tenant, record)
    except Missing:
        now = Images(claim.connection).find(claim.job.tenant, record.name)
        if now and now.id == record.id:
            raise HostError(f"image {record.name!r} is not in the store; build it again") from None
        # The job goes back at no cost, and its next attempt sees how the name stands.
        raise Unavailable(f"image {record.name!r} changed while it was pulled") from None
