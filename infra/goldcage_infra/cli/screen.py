"""Lets a sandbox's program draw on the user's terminal, and do nothing else with it.

Control strings are dropped: they reach the clipboard, the title, key bindings and local files.
Only whole sequences are passed on, so dropping one can never join its neighbours into another.
"""

import codecs
import re

_STRING = r"[\]PX^_k][^\a\x18\x1a\x1b\n]*"
_PARAMETERS = r"\[[0-?]{0,256}[ -/]{0,2}"
_SEQUENCE = re.compile(rf"\x1b(?:{_STRING}\a?|{_PARAMETERS}[@-~]|[ -/]?[0-~])?")
_UNFINISHED = re.compile(rf"\x1b(?:(?P<string>{_STRING})|{_PARAMETERS}|[ -/])?")
# Not `CSI i` or `CSI t`, which print and move windows, nor `ESC %`, which leaves UTF-8.
_DRAWS = re.compile(r"\x1b(?:\[.*[^it]|[#()*+].|[78=>DEHMNOc])")
_NEVER = re.compile("[\x05\x80-\x9f]")
"""The request for an answerback message, and the one-character forms of the sequences."""

_MODES = re.compile(r"\x1b\[\?([\d;]+)([hl])")
_USUALLY_ON = {"7", "25"}
"""Wrapping, and the cursor."""
_USUALLY_OFF = {"1", "5", "6", "9", "47", "1047", "1049", "2004", "2026"} | {
    str(mouse) for mouse in range(1000, 1017)
}
_UNDONE_BY = [
    (re.compile(rf"\x1b{sequence}"), undo)
    for sequence, undo in (
        (r"\[[\d;:]+m", "\x1b[m"),
        (r"\[[\d;]+r", "\x1b7\x1b[r\x1b8"),
        (r"\[>4;[12]m", "\x1b[>4m"),
        (r"\[[>=][\d;]+u", "\x1b[=0u"),
        (r"\([^B]", "\x1b(B"),
        ("=", "\x1b>"),
    )
]
"""Colours, the scrolling region, two ways to encode keys, the character set and the keypad."""


class Screen:
    """Filters one program's output, and remembers what it has changed."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = ""
        self._undo: dict[str, str] = {}

    def filter(self, data: bytes) -> bytes:
        text, self._held = self._held + _NEVER.sub("", self._decode(data)), ""
        last = text.rfind("\x1b")
        if last >= 0 and (found := _UNFINISHED.fullmatch(text, last)):
            text, self._held = text[:last], found[0][:2] if found["string"] else found[0]
        return _SEQUENCE.sub(self._judge, text).encode()

    def undo(self) -> bytes:
        """Gives what puts the terminal back, for a program that did not."""
        return "".join(reversed(self._undo.values())).encode()

    def _judge(self, found: re.Match[str]) -> str:
        if not _DRAWS.fullmatch(sequence := found[0]):
            return ""
        if modes := _MODES.fullmatch(sequence):
            for mode in {*modes[1].split(";")} & (_USUALLY_ON | _USUALLY_OFF):
                usual = "h" if mode in _USUALLY_ON else "l"
                self._undo[mode] = "" if modes[2] == usual else f"\x1b[?{mode}{usual}"
        else:
            self._undo |= {undo: undo for does, undo in _UNDONE_BY if does.fullmatch(sequence)}
        return sequence
