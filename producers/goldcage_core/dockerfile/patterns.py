"""The wildcards of COPY and of .dockerignore, which are Go's and not git's."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

_ANY_FOLDERS = "**"


def is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?[]", pattern))


def matches(name: str, pattern: str) -> bool:
    """Says whether one name, with no slash in it, fits one part of a pattern."""
    return fnmatchcase(name, re.sub(r"\\(.)|\[\^", _for_fnmatch, pattern))


def _for_fnmatch(found: re.Match[str]) -> str:
    if found[1] is None:
        return "[!"
    return f"[{found[1]}]" if found[1] in "*?[" else found[1]


class Ignored:
    """The rules of a .dockerignore. The last that fits a path, or a folder above it, decides."""

    def __init__(self, text: str) -> None:
        self._rules: list[tuple[bool, list[str]]] = []
        for line in text.split("\n"):
            pattern = line.strip().removeprefix("!").strip()
            if pattern and not line.startswith("#"):
                self._rules.append((not line.strip().startswith("!"), _parts(pattern)))

    def excludes(self, path: Sequence[str]) -> bool:
        rules = reversed(self._rules)
        return next((excluded for excluded, parts in rules if _follow(parts, path)[0]), False)

    def may_keep_some_of(self, folder: Sequence[str]) -> bool:
        """Says whether an exception could fit something under an excluded folder."""
        return any(_follow(parts, folder)[1] for excluded, parts in self._rules if not excluded)


def _parts(pattern: str) -> list[str]:
    parts = []
    for part in posixpath.normpath(pattern).lstrip("/").split("/"):
        wide = part.startswith(_ANY_FOLDERS) and part != _ANY_FOLDERS
        parts += [_ANY_FOLDERS, part[1:]] if wide else [part]
    # At the end it stands for all that is in a folder, and not for the folder.
    return [*parts, "*"] if parts[-1] == _ANY_FOLDERS else parts


def _follow(parts: list[str], path: Sequence[str]) -> tuple[bool, bool]:
    """Says whether the pattern fits the path or a folder above it, and whether it may fit below."""
    places = {0}
    for name in path:
        ahead = set()
        for place in places:
            while parts[place] == _ANY_FOLDERS:
                ahead.add(place)
                place += 1
            if matches(name, parts[place]):
                ahead.add(place + 1)
        if len(parts) in ahead:
            return True, False
        places = ahead
    return False, bool(places)
