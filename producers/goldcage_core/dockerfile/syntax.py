"""Splits a Dockerfile into instructions, with their flags and here-documents."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from goldcage_core.config import text_files
from goldcage_core.errors import InvalidAction

MAX_BYTES = 256 << 10
MAX_INSTRUCTIONS = 1000

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=(.*)", re.IGNORECASE)
_FLAG = re.compile(r"""--([\w-]*)=?((?:"[^"]*"|'[^']*'|\S)*)\s*""")
_OPENER = re.compile(r"""\d*<<(-?)(["'\\]?)([^\s<"'()]+)["']?""")
_TAKE_DOCUMENTS = ("RUN", "COPY", "ADD")


@dataclass(frozen=True)
class HereDocument:
    """The lines that follow an instruction's `<<NAME`."""

    name: str
    raw: str
    strips_tabs: bool
    expands: bool

    @property
    def content(self) -> str:
        return re.sub(r"(?m)^\t+", "", self.raw) if self.strips_tabs else self.raw


@dataclass(frozen=True)
class Instruction:
    """One instruction, with its continued lines joined and its variables not yet expanded."""

    line: int
    keyword: str
    flags: tuple[tuple[str, str], ...]
    text: str
    """All that follows the flags."""
    documents: tuple[HereDocument, ...]
    escape: str

    def flag(self, name: str) -> str | None:
        return dict(self.flags).get(name)

    @property
    def array(self) -> list[str] | None:
        """The arguments, if they are written as a JSON array of strings."""
        try:
            found = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        strings = isinstance(found, list) and all(isinstance(each, str) for each in found)
        return found if strings else None

    @property
    def words(self) -> list[str]:
        """The arguments, split at spaces outside quotes. They keep their quotes."""
        return _split(self.text, self.escape)

    def __str__(self) -> str:
        flags = (f"--{name}={value}".removesuffix("=") for name, value in self.flags)
        return " ".join((self.keyword, *flags, self.text))


@contextmanager
def blaming(line: int) -> Iterator[None]:
    """Turns a `ValueError` into a refusal that names the Dockerfile's line."""
    try:
        yield
    except ValueError as error:
        raise InvalidAction(f"line {line}: {error}", field="dockerfile") from None


def read(source: Path | bytes) -> str:
    """Gives a Dockerfile's text, however it was saved."""
    raw = source if isinstance(source, bytes) else _start_of(source)
    _check_size(len(raw))
    try:
        return text_files.as_text(raw)
    except UnicodeError:
        raise InvalidAction("it is not text; save it as UTF-8", field="dockerfile") from None


def parse(text: str) -> list[Instruction]:
    _check_size(len(text))
    if re.search("[\0\ud800-\udfff]", text):
        raise InvalidAction("it is not text; save it as UTF-8", field="dockerfile")
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
    escape = _escape(lines)
    ahead = enumerate(lines, 1)
    found: list[Instruction] = []
    for number, line in ahead:
        if not _is_remark(line):
            with blaming(number):
                if len(found) == MAX_INSTRUCTIONS:
                    raise ValueError(f"there are over {MAX_INSTRUCTIONS:,} instructions; join some")
                found.append(_instruction(number, _joined(line, ahead, escape), ahead, escape))
    return found


def opens_document(word: str) -> bool:
    return bool(_OPENER.fullmatch(word))


def _start_of(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidAction(f"cannot read {path}: {error.strerror}", field="dockerfile") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        problem = f"it is larger than {MAX_BYTES >> 10} KiB; move long scripts into the context"
        raise InvalidAction(problem, field="dockerfile")


def _escape(lines: list[str]) -> str:
    for number, line in enumerate(lines, 1):
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            with blaming(number):
                if (escape := directive[2].strip()) not in ("\\", "`"):
                    raise ValueError("the escape must be \\ or `")
            return escape
    return "\\"


def _is_remark(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _joined(line: str, ahead: Iterator[tuple[int, str]], escape: str) -> str:
    parts = []
    while (bare := line.rstrip(" \t")).endswith(escape) and not bare.endswith(escape * 2):
        parts.append(bare[:-1])
        line = next((each for _, each in ahead if not _is_remark(each)), "")
    return "".join((*parts, line)).strip()


def _instruction(
    number: int, line: str, ahead: Iterator[tuple[int, str]], escape: str
) -> Instruction:
    keyword, text, *_ = (*line.split(None, 1), "", "")
    keyword, flags, start = keyword.upper(), [], 0
    while flag := _FLAG.match(text, start):
        flags.append((flag[1], flag[2]))
        start = flag.end()
    text = text[start:]
    words = _split(text, escape) if keyword in _TAKE_DOCUMENTS else []
    documents = [_document(opener, ahead) for opener in _openers(words)]
    return Instruction(number, keyword, tuple(flags), text, tuple(documents), escape)


def _openers(words: list[str]) -> Iterator[re.Match[str]]:
    depth = 0  # In a shell's arithmetic, << shifts.
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if depth <= 0 and (opener := _OPENER.fullmatch(word + following * (word in ("<<", "<<-")))):
            yield opener
        if "'" not in word and '"' not in word:
            depth = max(0, depth + word.count("((") - word.count("))"))


def _document(opener: re.Match[str], ahead: Iterator[tuple[int, str]]) -> HereDocument:
    dash, quote, name = opener.groups()
    lines: list[str] = []
    for _, line in ahead:
        if (line.lstrip("\t") if dash else line) == name:
            return HereDocument(name, "".join(lines), bool(dash), not quote)
        lines.append(line + "\n")
    raise ValueError(f"the here-document never ends; add a line with only {name[:40]!r} on it")


def _split(text: str, escape: str) -> list[str]:
    """A quote that never closes takes the rest, for a shell or `expand` to complain of."""
    e = re.escape(escape)
    return re.findall(rf"""(?:{e}.|"(?:{e}.|[^"])*+"?|'[^']*+'?|\S)++""", text)
