"""A session's running process as callers see it, and the limits on processes."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.action import Kind
from goldcage_core.contract.tolerance import OrUnknown

MAX_RUNNING = 64
"""Unfinished processes and watches of one session."""
MAX_TYPED_LINE = 4000
"""Bytes that are safe in a line of a terminal's input. It silently drops what is past 4,095."""


class ProcessInfo(BaseModel):
    """A process that has begun, and has no result yet."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    id: str
    """Its job's."""
    session: str
    pid: int
    """As programs in the sandbox see it."""
    kind: Annotated[Kind, OrUnknown]
    tty: bool
    labels: dict[str, str]
    started_at: datetime
