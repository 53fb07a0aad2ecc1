"""Finds the line of a key in a valid TOML file, which `tomllib` does not keep."""

import re
import tomllib
from collections.abc import Iterator

Place = tuple[str | int, ...]

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?:\\.|[^"\\])*"'
    r"|'[^']*'"
    r"|#[^\n]*|[\[\]{}=,\n]"
    r"|[^\s\[\]{}=,#\"']+",
    re.DOTALL,
)


class Lines:
    """The first line of every table, key and list item. Letter case does not count."""

    def __init__(self, text: str) -> None:
        self._lines: dict[Place, int] = {}
        self._line = 1
        self._tokens = self._read(text)
        table: Place = ()
        counts: dict[Place, int] = {}
        for token in self._tokens:
            if token == "[":
                header = self._until("]", "")
                keys = _keys(header.removeprefix("["))
                table = ()
                for depth, key in enumerate(keys, 1):
                    table += (key,)
                    if header.startswith("[") and depth == len(keys):
                        counts[table] = counts.get(table, -1) + 1
                    if table in counts:
                        table += (counts[table],)
                self._mark(table)
            elif token not in ("\n", "]"):
                self._pair(table, token)

    def of(self, place: Place) -> int:
        """The line of `place`, or of the nearest thing around it."""
        place = tuple(part.lower() if isinstance(part, str) else part for part in place)
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def _read(self, text: str) -> Iterator[str]:
        for found in _TOKEN.finditer(text):
            if not found[0].startswith("#"):
                yield found[0]
                self._line += found[0].count("\n")

    def _until(self, end: str, first: str) -> str:
        return first + "".join(iter(lambda: next(self._tokens), end))

    def _mark(self, place: Place) -> None:
        for length in range(1, len(place) + 1):
            self._lines.setdefault(place[:length], self._line)

    def _pair(self, table: Place, first: str) -> None:
        place = table + _keys(self._until("=", first))
        self._value(place, next(self._tokens))

    def _value(self, place: Place, first: str) -> None:
        self._mark(place)
        if first not in ("[", "{"):
            return
        index, expected = 0, True
        for token in self._tokens:
            if token in ("]", "}"):
                return
            if token == ",":
                index, expected = index + 1, True
            elif token != "\n" and expected:
                expected = False
                if first == "[":
                    self._value((*place, index), token)
                else:
                    self._pair(place, token)


def _keys(dotted: str) -> tuple[str, ...]:
    keys: list[str] = []
    try:
        table = tomllib.loads(f"{dotted} = 0")
    except tomllib.TOMLDecodeError:
        return ()
    while isinstance(table, dict):
        [(key, table)] = table.items()
        keys.append(key.lower())
    return tuple(keys)
