"""Expands the variables, quotes and escapes in an instruction's word, as Docker does."""

import re
from collections.abc import Callable

MAX_LENGTH = 128 << 10
"""Linux passes no longer argument or variable to a program."""
_MAX_NESTING = 20
_NAME = re.compile(r"[0-9]+|\w+")
_BRACED = re.compile(r"\{(\w+)(\}|:?[-+?])")

Lookup = Callable[[str], str | None]


def expand(word: str, lookup: Lookup, escape: str = "\\", *, quotes: bool = True) -> str:
    """Gives the word's value, or raises `ValueError`. In a here-document, `quotes` are text."""
    return _Expansion(word, lookup, escape, quotes).until("", 0)


class _Expansion:
    def __init__(self, word: str, lookup: Lookup, escape: str, quotes: bool) -> None:
        self._word, self._lookup, self._escape, self._quotes = word, lookup, escape, quotes
        self._at = 0

    def until(self, closer: str, depth: int) -> str:
        if depth > _MAX_NESTING:
            raise ValueError(f"variables are nested over {_MAX_NESTING} deep; use another ARG")
        parts, length = [], 0
        while (char := self._take()) != closer:
            if not char:
                raise ValueError(f"a closing {closer} is missing; add it")
            parts.append(self._piece(char, closer, depth))
            if (length := length + len(parts[-1])) > MAX_LENGTH:
                raise ValueError(f"a value is over {MAX_LENGTH >> 10} KiB; put it in a file")
        return "".join(parts)

    def _take(self) -> str:
        self._at += 1
        return self._word[self._at - 1 : self._at]

    def _piece(self, char: str, closer: str, depth: int) -> str:
        if closer == "'":
            return char
        if char == "$":
            return self._variable(depth)
        if char == self._escape:
            following = self._word[self._at : self._at + 1]
            if not self._quotes:
                return self._take() if following in ("$", char) else char
            return self._take() if closer != '"' or following in ('"', "$", char) else char
        if char in "'\"" and self._quotes and closer != '"':
            return self.until(char, depth + 1)
        return char

    def _variable(self, depth: int) -> str:
        if plain := _NAME.match(self._word, self._at):
            self._at = plain.end()
            return self._lookup(plain[0]) or ""
        if not self._word.startswith("{", self._at):
            return "$"
        if not (braced := _BRACED.match(self._word, self._at)):
            raise ValueError(
                "this ${...} is not supported; write ${NAME}, ${NAME:-word}, ${NAME:+word} "
                "or ${NAME:?word}, or work the value out in a RUN"
            )
        self._at = braced.end()
        name, operator = braced.groups()
        value = self._lookup(name)
        if operator == "}":
            return value or ""
        other = self.until("}", depth + 1)
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            return other if is_set else ""
        if operator[-1] == "?" and not is_set:
            raise ValueError(f"{name[:60]} is not set; give it in build_args")
        return (value or "") if is_set else other
