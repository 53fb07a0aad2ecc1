"""What `Session.stat` and `Session.walk` say of a path."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.options import empty_table
from goldcage_core.contract.tolerance import OrUnknown


class FileStat(BaseModel):
    """A file, folder or link in a session. Names that are not UTF-8 have escapes."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    path: str
    """Absolute."""
    kind: Annotated[Literal["file", "directory", "link", "other"], OrUnknown]
    size: int
    """In bytes; 0 for all but a file."""
    mode: str
    """The permissions in octal, such as 644 or 1777."""
    uid: int
    gid: int
    owner: str
    """The user's name in the sandbox, or its number if it has none."""
    group: str
    modified: datetime
    target: str | None = None
    """What a link holds."""
    attributes: dict[str, str] = empty_table()
    """Its extended attributes in `user.`, by their full names, as far as they can be read."""
