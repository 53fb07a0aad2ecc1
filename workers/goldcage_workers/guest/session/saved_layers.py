"""Answers the host's calls to export a session's changed files, and to apply them to another's.

Only a session that is saved or restored is sent this, with its `saved_` siblings.
"""

import errno
import os
import struct
import time
from collections.abc import Callable

from .. import protocol
from ..loop import Exchange
from ..trees import Incoming
from ..view import SHARED_MEMORY, View
from . import saved_format as form
from .saved_apply import Application
from .saved_content import Content
from .saved_export import Export, Folder
from .saved_places import SHELLS, Place, Places
from .saved_writers import Closings, held_open

_PAUSE_SECONDS = 0.02
_SLACK_BYTES = 4 << 20


class _Exported:
    """The files as a chain of layers leaves them."""

    def __init__(self) -> None:
        self.top = Folder()
        self.doubted: set[int] = set()
        self.chain_bytes = 0
        self.room = 0
        """The bytes that were free."""


class SavedLayers:
    """Remembers the last export and the one that it added to, as the host may keep either."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._exported: dict[str, _Exported] = {}
        self._places: Places | None = None
        self._closings: Closings | None = None
        self._work: Export | Application | None = None

    def call(self, link: Exchange, verb: str, *args: object) -> None:
        """Its DONE has an errno byte, and then the path that was at fault."""
        answer = b"\0"
        try:
            if verb == "apply":
                self._apply(link)
            else:
                self._export(link, *args)  # type: ignore[arg-type]
        except ConnectionError:
            raise
        except OSError as error:
            answer = self._failure(error.errno or errno.EIO)
        except RecursionError:
            answer = self._failure(errno.EMLINK)
        except (ValueError, IndexError, OverflowError, struct.error):
            answer = self._failure(errno.EBADMSG)
        finally:
            self._work = None
        if verb == "apply":
            link.skip_input()
        link.send(protocol.DONE, answer)

    def _failure(self, number: int) -> bytes:
        return bytes([number]) + (self._work.path[: protocol.MAX_NAME_BYTES] if self._work else b"")

    def _apply(self, link: Exchange) -> None:
        self._exported.clear()
        self._work = Application(self._view.root)
        self._work.run(form.Reader(Incoming(link.receive)))

    def _export(self, link: Exchange, base: str, name: str, most: int) -> None:
        """With no `base` it sends all. ESTALE has the host ask for that."""
        view = self._view
        places = self._places = self._places or Places(view)
        closings = self._closings = self._closings or Closings(link.loop)
        before = self._exported.get(base) or _Exported()
        if base and base not in self._exported:
            raise OSError(errno.ESTALE, "")
        self._exported = {base: before} if base else {}
        open_now = self._doubt(closings, before)

        now, (size, used, now_free) = _Exported(), _space(view)
        if before.chain_bytes > 2 * used + _SLACK_BYTES:
            raise OSError(errno.ESTALE, "")
        layer, pause = form.Writer(link, most), _pausing(link)
        content = Content(layer, size, pause)
        export = self._work = Export(layer, content, closings, before.doubted, pause)
        now.top = export.run(Place.top(places, view), before.top)
        if base and content.grown > before.room:  # It might add files before it removes others.
            raise OSError(errno.ESTALE, "")
        layer.close()

        now.doubted = export.unsettled | open_now(now.top)
        now.chain_bytes, now.room = before.chain_bytes + layer.size, now_free
        self._exported[name] = now

    def _doubt(self, closings: Closings, before: _Exported) -> Callable[[Folder], set[int]]:
        """Notes the files that may have changed unseen. Returns what finds those that still may."""
        held = held_open(f"{self._view.root}/proc")
        closed = closings.take()  # Second, so that none is closed between the two.

        def open_now(top: Folder) -> set[int]:
            return held[0] | top.inodes(held[1]) if held else top.inodes(None)

        before.doubted |= open_now(before.top) | before.top.inodes(closed)
        return open_now


def _space(view: View) -> tuple[int, int, int]:
    """Gives in bytes the size of all the places, what they hold, and the least that is free."""
    *large, shells = map(os.statvfs, (view.disk, view.root + SHARED_MEMORY, view.root + SHELLS))
    size = sum(each.f_blocks * each.f_frsize for each in (*large, shells))
    used = size - sum(each.f_bfree * each.f_frsize for each in (*large, shells))
    return size, used, min(each.f_bavail * each.f_frsize for each in large)


def _pausing(link: Exchange) -> Callable[[], None]:
    due = time.monotonic() + _PAUSE_SECONDS

    def pause() -> None:
        nonlocal due
        if time.monotonic() > due:
            link.loop.wait({}, 0)
            due = time.monotonic() + _PAUSE_SECONDS

    return pause
