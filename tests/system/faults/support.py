"""Small things that the tests of faults share."""

from goldcage_core.ledger.redis.connection import _script
from tests.support.waiting import SLOWNESS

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
    return redis_server.client.script_load(_script(script)[1]).encode()


def endings(result):
    return [attempt.ending for attempt in result.attempts]


def medium(ledger):
    (queue,) = [queue for queue in ledger.admin.overview().queues if queue.risk == "medium"]
    return queue


def final_results(ledger):
    """How many times the ledger has concluded a job, by status."""
    return {status: count for status, count in medium(ledger).totals.items() if count}
