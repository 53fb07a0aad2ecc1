"""The files of a template's COPY steps: uploaded one archive each, and joined into a context."""

import hashlib
import re
import tarfile
import time
from collections.abc import Iterator, Mapping

from starlette.responses import JSONResponse, Response

from goldcage_core.contract.content import Streamed, pieces
from goldcage_core.ledger.access.annotations import Expiry
from goldcage_servers.e2b.control.dockerfile import HASH
from goldcage_servers.e2b.tenancy import Tenancy, route
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.steps import allow_upload
from goldcage_servers.gateway.streaming import consume

UPLOADS = "/templates/uploads"
KEPT = 3600
"""Seconds that an archive, and the address to which it is sent, last."""
ENOUGH_LEFT = 600
"""An archive that expires sooner is asked for again, as its build has yet to be started."""

_UPLOAD = "upload"


async def ask_for(tenancy: Tenancy, template: str, hash: str) -> Response:
    """Says whether we have the archive, and where to send it. That request will have no key."""
    if not re.fullmatch(HASH, hash):
        raise Problem(400, "the files' hash must be in hexadecimal digits")
    gateway, subject = tenancy.gateway, _subject(tenancy, hash)
    present = await gateway.call(find, tenancy, hash, ENOUGH_LEFT) is not None
    expiry = Expiry(tenancy.tenant, KEPT)
    token = await gateway.call(gateway.keys.token, tenancy.caller.key_id, subject, expiry)
    url = tenancy.request.url.replace(path=f"{UPLOADS}/{hash}", query=f"token={token}")
    return JSONResponse({"present": present, "url": str(url)}, 201)


async def receive(tenancy: Tenancy, hash: str) -> Response:
    gateway, tenant, subject = tenancy.gateway, tenancy.tenant, _subject(tenancy, hash)
    if tenancy.caller.credential.subject != subject:
        raise Problem(403, "the token is for other files")
    allowance = gateway.policy.allowance(tenant)
    keep = min(KEPT, allowance.max_keep or KEPT)
    allow_upload(tenancy.request, gateway)
    async with gateway.uploading[tenant]:
        upload, expires = await consume(
            tenancy.request, lambda body: gateway.uploads.put(tenant, body, keep, allowance)
        )
    noted = {_UPLOAD: f"{upload.id} {expires}"}
    await gateway.call(gateway.annotations.put, subject, noted, Expiry(tenant, KEPT))
    return Response()


def find(tenancy: Tenancy, hash: str, lasting: float = 0) -> Streamed | None:
    """Finds the archive, if it will be there for `lasting` seconds more."""
    gateway = tenancy.gateway
    noted = gateway.annotations.get(_subject(tenancy, hash), _UPLOAD) or " 0"
    upload_id, expires = noted.split(" ")
    if lasting and int(expires) / 1000 < time.time() + lasting:
        return None
    upload = gateway.uploads.find(upload_id)
    return gateway.uploads.content(upload) if upload else None


def context(files: Mapping[str, bytes | Streamed]) -> Iterator[bytes]:
    """Yields a tar archive of the files. Only the build, in its confinement, looks into them."""
    for name, content in files.items():
        header = tarfile.TarInfo(name)
        header.size = len(content)
        yield header.tobuf()
        yield from pieces(content)
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _subject(tenancy: Tenancy, hash: str) -> str:
    return hashlib.sha256(f"e2b files\n{tenancy.tenant}\n{hash}".encode()).hexdigest()[:24]


ROUTES = [route("GET", "/templates/{template}/files/{hash}", ask_for)]
RECEIVE = route("PUT", UPLOADS + "/{hash}", receive)
