"""Finds what an output's path or pattern names in the working directory. It follows no link."""

import os
import stat

from . import patterns, protocol

Found = tuple[str, os.stat_result]


class Search:
    """One walk for a pattern's `parts`, from `places` in them and from the folder `start`.

    With `dots`, a wildcard takes a leading dot. The walk ends once it has looked at `effort` names.
    """

    def __init__(
        self,
        work: str,
        parts: list[str],
        start: str,
        places: set[int],
        dots: bool = False,
        effort: float = float("inf"),
    ) -> None:
        self._work, self._parts, self._dots = work, parts, dots
        self.effort = effort
        """What is left of it. Less than none means that the walk was broken off."""
        self.found: list[Found] = []
        """All that matches, but for folders."""
        self.folders: list[str] = []
        """The folders that match, and were not entered."""
        self.hidden: list[tuple[str, set[int]]] = []
        """The names that a leading dot kept from a wildcard, with the places they would reach."""
        self.faults: list[tuple[str, int]] = []
        """What could not be looked into, and the reason."""
        self._pending = [(start, places)] if parts else []
        while self._pending and len(self.found) <= 2 * protocol.MAX_FILES and self.effort >= 0:
            self._enter(*self._pending.pop())
        self.found.sort()

    def _enter(self, folder: str, places: set[int]) -> None:
        wanted = {self._parts[place] for place in places}
        try:
            listed = any(map(patterns.is_glob, wanted))
            names = os.listdir(f"{self._work}/{folder}") if listed else list(wanted - {".."})
            self.effort -= len(names)
            for name in names:
                self._visit(folder, name, places)
        except FileNotFoundError:
            pass
        except OSError:
            self.faults.append((folder[:-1] or ".", protocol.UNREADABLE))

    def _visit(self, folder: str, name: str, places: set[int]) -> None:
        path, end = folder + name, len(self._parts)
        after = patterns.advance(self._parts, places, name, self._dots)
        if name.startswith(".") and not self._dots:
            loose = patterns.advance(self._parts, places, name, True)
            if loose != after:
                self.hidden.append((path, loose))
        if not after:
            return
        try:
            info = os.lstat(f"{self._work}/{path}")
        except FileNotFoundError:
            return
        if not stat.S_ISDIR(info.st_mode):
            if end in after:
                self.found.append((path, info))
        elif after == {end}:
            self.folders.append(path)
        elif len(os.fsencode(path)) < protocol.MAX_NAME_BYTES:
            self._pending.append((f"{path}/", after - {end}))
        else:
            self.faults.append((path, protocol.BAD_NAME))


def for_output(work: str, pattern: str) -> Search:
    """Searches for a pattern. One that is the path of a folder takes all that is in it."""
    parts = patterns.split(pattern)
    if ".." not in parts and is_folder(work, parts):
        return Search(work, ["**"], "".join(f"{part}/" for part in parts), {0}, dots=True)
    return Search(work, parts, "", {0})


def is_folder(work: str, parts: list[str]) -> bool:
    """Says whether a path leads to a folder, and through no link."""
    try:
        return all(
            stat.S_ISDIR(os.lstat("/".join([work, *parts[: count + 1]])).st_mode)
            for count in range(len(parts))
        )
    except OSError:
        return False


def passed_over(work: str, pattern: str, search: Search) -> set[str]:
    """Names the dot files and the folders that a search's wildcards did not take.

    A folder's name ends in a slash. A dot folder that is too large to search is named itself.
    """
    parts, effort = patterns.split(pattern), float(protocol.MAX_FILES)
    names = {f"{folder}/" for folder in search.folders}
    for path, places in search.hidden:
        if not is_folder(work, path.split("/")):
            names.update([path] if len(parts) in places else [])
        elif places == {len(parts)}:
            names.add(f"{path}/")
        else:
            inside = Search(work, parts, f"{path}/", places - {len(parts)}, True, effort)
            effort = inside.effort
            names.update([f"{path}/"] if effort < 0 else [name for name, _ in inside.found])
    return names
