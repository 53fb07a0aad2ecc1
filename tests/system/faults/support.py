"""Small things that the tests of faults share."""

import http.client
import time
from contextlib import closing

from goldcage_core.audit import reader, verifier
from goldcage_core.audit.settings import AuditSettings
from goldcage_core.ledger.redis import library
from tests.support.waiting import SLOWNESS, WAIT, until

LEASE = 4 * SLOWNESS
"""For a worker whose lease is to run out."""
LONG_LEASE = 600
"""For one whose lease must not, however slow the machine."""
FILE_PIECE = b'"field":'
"""The bytes by which a proxy knows the upload of a piece of an output file."""


def through(proxy):
    return {"GOLDCAGE_REDIS_URL": proxy.url}


def call_of(script, redis_server):
    """The bytes by which a proxy knows a call of one of the ledger's scripts."""
    # Loaded beforehand, so that the reply to that call is not a request for the script's text.
    return redis_server.client.script_load(library.script(script)[1]).encode()


def endings(result):
    return [attempt.ending for attempt in result.attempts]


def medium(ledger):
    (queue,) = [queue for queue in ledger.admin.overview().queues if queue.risk == "medium"]
    return queue


def final_results(ledger):
    """How many times the ledger has concluded a job, by status."""
    return {status: count for status, count in medium(ledger).totals.items() if count}


def audited(fleet, job_id=None):
    """The entries that the fleet's workers have written so far, from chains that are whole."""
    settings = AuditSettings(spool=fleet.folder / "spool", archive=fleet.folder / "archive")
    found = []
    lines = reader.from_archives(settings.places(fleet.folder))
    assert verifier.verify(lines, each=found.append).faults == []
    return [each for each in found if job_id in (None, each.get("job_id"))]


def check(port, path):
    """The status and text of a health check."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=WAIT)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def outlast(seconds):
    """For a lease or a timeout, whose passing is the event."""
    ends = time.monotonic() + seconds
    until(lambda: time.monotonic() > ends, f"{seconds} s to pass", seconds + WAIT)
