"""The calls on a sandbox's files that carry no content.

E2B's agent is root, and gives what it makes to the call's user. So a call here has the session's
own powers, which are root's wherever the policy allows that.
"""

import errno
import posixpath
import stat
from contextlib import suppress

from pydantic import Field

from goldcage import Action, FileError, FileStat, Status
from goldcage_core.errors import file_error
from goldcage_core.explain import quote
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox import connect
from goldcage_servers.e2b.sandbox.connect import Message
from goldcage_servers.e2b.sandboxes import Sandbox
from goldcage_servers.gateway.problems import Problem

METADATA = "user.e2b."
"""What the names of the extended attributes that hold a file's metadata start with."""
FOLDER_SIZE = 4096

_TYPES = {"file": "FILE_TYPE_FILE", "directory": "FILE_TYPE_DIRECTORY", "link": "FILE_TYPE_SYMLINK"}
_BITS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "link": stat.S_IFLNK}
_GIVE = """
owner=$1:
folder() {
    [ -d "$1" ] || { folder "$(dirname -- "$1")" && mkdir -- "$1" && chown -- "$owner" "$1"; }
}
folder "$2" && { [ -z "$3" ] || { : >> "$3" && chown -- "$owner" "$3"; }; }
"""


class At(Asked):
    path: str = ""


class Listing(At):
    depth: int = Field(default=1, ge=0)


class Moving(Asked):
    source: str = Field(min_length=1)
    destination: str = Field(min_length=1)


async def describe(sandbox: Sandbox, asked: At) -> Message:
    return {"entry": await entry_at(sandbox, sandbox.path(asked.path, connect.user_of(sandbox)))}


async def list_folder(sandbox: Sandbox, asked: Listing) -> Message:
    path = sandbox.path(asked.path, connect.user_of(sandbox))
    found = await sandbox.session.walk(path, asked.depth or 1)
    return {"entries": [await _entry(sandbox, each.path, each) for each in found]}


async def make_folder(sandbox: Sandbox, asked: At) -> Message:
    path = sandbox.path(asked.path, user := connect.user_of(sandbox))
    if not await _make(sandbox, path, user):
        raise Problem(409, f"{quote(path)} exists already")
    return {"entry": await entry_at(sandbox, path)}


async def move(sandbox: Sandbox, asked: Moving) -> Message:
    user = connect.user_of(sandbox)
    source, destination = (sandbox.path(each, user) for each in (asked.source, asked.destination))
    await entry_at(sandbox, source)
    await _make(sandbox, posixpath.dirname(destination), user)
    await sandbox.session.move(source, destination)
    return {"entry": await entry_at(sandbox, destination)}


async def remove(sandbox: Sandbox, asked: At) -> Message:
    if not asked.path:  # It would stand for the whole working folder.
        raise Problem(400, "path: name what to remove")
    with suppress(FileNotFoundError):
        await sandbox.session.remove(sandbox.path(asked.path, connect.user_of(sandbox)), True)
    return {}


async def entry_at(sandbox: Sandbox, path: str) -> Message:
    try:
        return await _entry(sandbox, path, await sandbox.session.stat(path))
    except NotADirectoryError:  # So that `exists` is false for a path under a file.
        raise file_error(errno.ENOENT, path) from None


async def give(sandbox: Sandbox, user: str, folder: str, file: str = "") -> None:
    """Makes a folder, and a file in it, where only root may, and gives what is new to the user."""
    result = await sandbox.session.run(
        Action.command(["/bin/sh", "-c", _GIVE, "sh", user, folder, file])
    )
    if result.status != Status.SUCCEEDED:
        raise file_error(
            errno.EACCES, file or folder, result.error or result.stderr_text[:500].strip()
        )


async def _make(sandbox: Sandbox, path: str, user: str) -> bool:
    try:
        return await sandbox.session.mkdir(path, user=user)
    except PermissionError:
        if not sandbox.has_root:
            raise
    with suppress(FileNotFoundError):
        if (await sandbox.session.stat(path, follow=True)).kind == "directory":
            return False
    await give(sandbox, user, path)
    return True


async def _entry(sandbox: Sandbox, path: str, own: FileStat) -> Message:
    """Describes a path. A link is described by what it leads to, if that is there."""
    target, link = own, {}
    if own.kind == "link":
        with suppress(FileError):
            target = await sandbox.session.stat(path, follow=True)
        link = {"isSymlink": True, "symlinkTarget": own.target if target is own else target.path}
    attributes = target.attributes.items()
    return {
        "name": posixpath.basename(path) or "/",
        "path": path,
        "type": _TYPES.get(target.kind, "FILE_TYPE_UNSPECIFIED"),
        "size": str(FOLDER_SIZE if target.kind == "directory" else target.size),
        "mode": int(target.mode, 8) & 0o777,
        "permissions": stat.filemode(_BITS.get(own.kind, 0) | int(own.mode, 8)),
        "owner": own.owner,
        "group": own.group,
        "modifiedTime": own.modified.isoformat().replace("+00:00", "Z"),
        "metadata": {k.removeprefix(METADATA): v for k, v in attributes if k.startswith(METADATA)},
        **link,
    }


ROUTES = [
    connect.unary("/filesystem.Filesystem/Stat", At, describe),
    connect.unary("/filesystem.Filesystem/ListDir", Listing, list_folder),
    connect.unary("/filesystem.Filesystem/MakeDir", At, make_folder),
    connect.unary("/filesystem.Filesystem/Move", Moving, move),
    connect.unary("/filesystem.Filesystem/Remove", At, remove),
]
