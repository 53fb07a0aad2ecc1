"""The store: S3 or a shared folder, for what is too large or too lasting for Redis.

Every key lies under `v1/`, which is the version of this layout:

    jobs/ID/in/SLOT                      a job's large inputs
    jobs/ID/out/TOKEN/SLOT               one attempt's large files, under its fencing token
    jobs/ID/out/TOKEN/log-N              and the middle of its log
    jobs/ID/archive/TIME-N.zip           the rest of a finished job (ledger/content/archive.py)
    jobs/ID/out/kept/0                   a tenant's image or cached step, under an id of its own
    jobs/ID/snapshot                     a snapshot's manifest, or a pack, under an id of its own
    images/names/NAME/manifest.json      what a pushed image's name stands for
    images/archives/NAME/SHA256.v2       its files (the workers' images/stored.py)
    images/archives/NAME/SHA256.tar.gz   the same, under a manifest of version 1
    audit/CHAIN/SEGMENT                  the audit log
"""

from pathlib import Path

from goldcage_core.config.discovery import find_store
from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError
from goldcage_core.objectstore.base import Missing, ObjectStore
from goldcage_core.objectstore.folder import FolderStore

__all__ = ["Missing", "ObjectStore", "open_store"]


def open_store(settings: Settings) -> ObjectStore | None:
    """The fleet's store, if it has one. Nothing connects until it is used."""
    if not (store := find_store(settings)):
        return None
    if not store.startswith("s3://"):
        return FolderStore(Path(store), settings.redis_patience)
    try:
        from goldcage_core.objectstore.s3 import S3Store
    except ImportError:
        raise ConfigError("a store on S3 needs boto3; `pip install 'goldcage[aws]'`") from None
    return S3Store(store, settings.redis_patience)
