"""A fleet with a gateway, for a module's tests to share, and images to return from jobs."""

import secrets
import struct
import zlib

from goldcage import Action
from goldcage_core.contract.status import Status
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.records import Report
from tests.support.by_hand import Hand


def png(width=3, height=2, claims=None):
    """A grey PNG. `claims` is the size that its header states instead."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = struct.pack(">IIBBBBB", *(claims or (width, height)), 8, 0, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\x80" * width) * height)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


class Tenant:
    """One test's own tenant. The test plays the worker of its jobs, which are of high risk."""

    def __init__(self, gateway):
        self.name = f"t{secrets.token_hex(4)}"
        self.key = gateway.key(self.name)
        self.http = gateway.http(self.key)
        self.ledger = gateway.ledger
        self.hand = Hand(gateway.ledger, queue="high")

    def submit(self, code="pass", **options):
        return self.hand.submit(Action.python(code, risk="high", **options), self.name)

    def running(self, code="pass", **options):
        claim = self.hand.claim(self.submit(code, **options))
        assert isinstance(claim, Claim)
        assert claim.begin(repeatable=True) == "ok"
        return claim

    def finished(self, code="pass", *, options=None, **outcome):
        return finish(self.running(code, **(options or {})), **outcome)

    def dead(self):
        """A job that began and was lost, and that may not be run again unasked."""
        claim = self.hand.claim(self.submit())
        claim.begin(repeatable=False)
        claim.finish(Status.LOST, Report(), began=True, error="its worker vanished")
        return claim.job.id


def finish(claim, stdout=b"", stderr=b"", files=None, figures=(), **report):
    files = {name: claim.file(n, [data]) for n, (name, data) in enumerate((files or {}).items())}
    parts = [claim.file(n, [data]) for n, data in enumerate(figures, len(files))]
    log = entry("stdout", stdout) + entry("stderr", stderr)
    report = Report(files=files, figures=parts, **report)
    claim.finish(Status.SUCCEEDED, report, began=True, exit_code=0, log=log)
    return claim.job.id
