"""Measures what Redis and the store hold."""

import random

from goldcage_core.ledger.content.archiver import Archiver

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def used(client):
    """The bytes of all keys, which unlike `used_memory` leave out Redis's buffers."""
    sizes = client.pipeline(transaction=False)
    for name in client.scan_iter(count=1000):
        sizes.memory_usage(name, samples=0)
    return sum(size or 0 for size in sizes.execute())


def objects(ledger):
    store = ledger.connection.objects
    return [each.key for each in store.list("jobs/")] if store else []


def archive_all(ledger, clock):
    clock.advance(3)
    return Archiver(ledger.connection).archive()
