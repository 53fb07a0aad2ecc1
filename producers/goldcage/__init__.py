"""Goldcage runs what AI agents ask to run, each action in a sandbox.

The names below are the whole public surface.
"""

import importlib
from typing import TYPE_CHECKING

from goldcage_core.contract.displays import Display
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.result import (
    Attempt,
    Cut,
    EgressDecision,
    ExceptionInfo,
    FileInfo,
    Files,
    LogChunk,
    Result,
    Timings,
    Usage,
)
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import (
    AuthenticationError,
    BuildError,
    ConfigError,
    FileError,
    GoldcageError,
    ImageNotFound,
    InvalidAction,
    JobNotFound,
    KeyConflict,
    NoPoolWarning,
    Overloaded,
    PortClosed,
    ProcessEnded,
    SessionEnded,
    SessionNotFound,
    SnapshotDamaged,
    SnapshotNotFound,
    StreamBroken,
    Unavailable,
    WaitTimeout,
)

__all__ = [
    "Action",
    "AsyncClient",
    "AsyncJob",
    "AsyncProcess",
    "AsyncSession",
    "AsyncShell",
    "AsyncWatcher",
    "Attempt",
    "AuthenticationError",
    "BuildError",
    "Client",
    "ConfigError",
    "Cut",
    "Display",
    "EgressDecision",
    "ExceptionInfo",
    "FileError",
    "FileEvent",
    "FileInfo",
    "FileStat",
    "Files",
    "GoldcageError",
    "ImageInfo",
    "ImageNotFound",
    "InvalidAction",
    "Job",
    "JobNotFound",
    "KeyConflict",
    "LogChunk",
    "NoPoolWarning",
    "Overloaded",
    "PortClosed",
    "Process",
    "ProcessEnded",
    "Result",
    "Risk",
    "Session",
    "SessionEnded",
    "SessionInfo",
    "SessionNotFound",
    "Shell",
    "Snapshot",
    "SnapshotDamaged",
    "SnapshotNotFound",
    "Status",
    "StreamBroken",
    "Timings",
    "Unavailable",
    "Usage",
    "WaitTimeout",
    "Watcher",
]

if TYPE_CHECKING:
    from goldcage._client.asynchronous import AsyncClient
    from goldcage._client.job import Job
    from goldcage._client.job_async import AsyncJob
    from goldcage._client.process import Process
    from goldcage._client.process_async import AsyncProcess
    from goldcage._client.session import Session
    from goldcage._client.session_async import AsyncSession
    from goldcage._client.shell import AsyncShell, Shell
    from goldcage._client.sync import Client
    from goldcage._client.watch import AsyncWatcher, Watcher
    from goldcage_core.contract.action import Action
    from goldcage_core.contract.file_events import FileEvent
    from goldcage_core.contract.images import ImageInfo
    from goldcage_core.contract.session_info import SessionInfo
    from goldcage_core.contract.snapshots import Snapshot
else:
    # Loaded on first use, so that the command line starts without pydantic and redis.
    _HEAVY = {
        "Action": "goldcage_core.contract.action",
        "AsyncClient": "goldcage._client.asynchronous",
        "AsyncJob": "goldcage._client.job_async",
        "AsyncProcess": "goldcage._client.process_async",
        "AsyncSession": "goldcage._client.session_async",
        "AsyncShell": "goldcage._client.shell",
        "AsyncWatcher": "goldcage._client.watch",
        "Client": "goldcage._client.sync",
        "FileEvent": "goldcage_core.contract.file_events",
        "ImageInfo": "goldcage_core.contract.images",
        "Job": "goldcage._client.job",
        "Process": "goldcage._client.process",
        "Session": "goldcage._client.session",
        "SessionInfo": "goldcage_core.contract.session_info",
        "Shell": "goldcage._client.shell",
        "Snapshot": "goldcage_core.contract.snapshots",
        "Watcher": "goldcage._client.watch",
    }

    def __getattr__(name: str) -> object:
        if name not in _HEAVY:
            raise AttributeError(f"module 'goldcage' has no attribute {name!r}")
        return getattr(importlib.import_module(_HEAVY[name]), name)

    def __dir__() -> list[str]:
        return __all__
