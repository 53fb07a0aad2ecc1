"""Plays a program's redraws, so that a progress bar leaves only its last state."""

import re

# A redraw, or another control sequence, such as a colour, which is dropped.
_CONTROLS = re.compile(r"[\r\n\b]|\x1b\[([0-?]{0,32})([@-~])")
_REDRAWS = re.compile(r"[\r\b]|\x1b\[")


class _Screen:
    """Lines of any length. The cursor never leaves the text, so no move can make it longer."""

    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0

    def write(self, text: str) -> None:
        if text:
            line = self.lines[self._row]
            at = min(self._column, len(line))
            line[at : at + len(text)] = text
            self._column = at + len(text)

    def control(self, character: str) -> None:
        self._column = max(0, self._column - 1) if character == "\b" else 0
        if character == "\n":
            self._row += 1
            if self._row == len(self.lines):
                self.lines.append([])

    def sequence(self, parameters: str, command: str) -> None:
        number = int(parameters) if parameters.isdigit() else 0
        count, line = number or 1, self.lines[self._row]
        match command:
            case "A" | "F":
                self._row = max(0, self._row - count)
            case "B" | "E":
                self._row = min(len(self.lines) - 1, self._row + count)
            case "C":
                self._column += count
            case "D":
                self._column = max(0, self._column - count)
            case "G":
                self._column = count - 1
            case "K" if number == 2:
                line.clear()
            case "K" if not number:
                del line[self._column :]
            case "J" if not number:  # Clearing the whole screen is not heeded, as it loses output.
                del line[self._column :], self.lines[self._row + 1 :]
        if command in "EF":
            self._column = 0


def drawn(output: str) -> str:
    """Gives the text that a terminal would be left showing, without its colours."""
    output = output.replace("\r\n", "\n")  # A terminal ends every line so, and few are redrawn.
    if not _REDRAWS.search(output):
        return output
    screen, at = _Screen(), 0
    for found in _CONTROLS.finditer(output):
        screen.write(output[at : found.start()])
        if found[2]:
            screen.sequence(found[1], found[2])
        else:
            screen.control(found[0])
        at = found.end()
    screen.write(output[at:])
    return "\n".join(map("".join, screen.lines))
