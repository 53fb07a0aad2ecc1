"""What a tenant's builds keep for its later ones. The longest unused entries go first."""

import hashlib
from contextlib import suppress
from typing import BinaryIO

from goldcage_core.contract.options import DAY, MIB
from goldcage_core.errors import Overloaded
from goldcage_core.ledger.content.overflow import required
from goldcage_core.ledger.images import kept
from goldcage_core.ledger.images.kept import Keeper, Kept
from goldcage_core.ledger.redis.connection import milliseconds
from goldcage_core.objectstore import Missing
from goldcage_core.patience import check

MAX_ENTRIES = 500
MAX_BYTES = 20 * 1024 * MIB
SHARE = 4
"""It takes at most one part in this many of its tenant's `max_stored_mb`."""
UNUSED_FOR = 7 * DAY


class BuildCache:
    """One tenant's build cache, as one attempt uses it."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, allowance = keeper, keeper.allowance
        self._seconds = min(UNUSED_FOR, allowance.max_keep or UNUSED_FOR)
        quota = allowance.max_stored_mb
        self._room = min(MAX_BYTES, quota * MIB // SHARE) if quota else MAX_BYTES

    def get(self, key: str, into: BinaryIO) -> bool:
        """Copies an entry to a file, and says whether there was a sound one."""
        connection, tenant = self._keeper.connection, self._keeper.tenant
        found = kept.find(connection, "cache", tenant, [key], keep=milliseconds(self._seconds))
        if not found or found[0]["version"] > kept.VERSION:
            return False
        record, digest = Kept.model_validate(found[0]), hashlib.sha256()
        with suppress(Missing):  # Another build may push it out meanwhile.
            for data in required(connection, record.id).get(record.key):
                check()
                digest.update(data)
                into.write(data)
        return digest.hexdigest() == record.sha256

    def put(self, key: str, content: BinaryIO) -> int:
        """Keeps an entry if there is room, and says how many bytes it stored."""
        record = Kept(name=key, **kept.described(content))
        if record.stored <= self._room:
            with suppress(Overloaded):
                bounds = {"most": MAX_ENTRIES, "most_bytes": self._room}
                return self._keeper.keep(
                    "cache", record, content, **bounds, seconds=self._seconds
                ).stored
        return 0
