"""The user's terminal as an input: its raw mode, its size, and the keys that leave."""

import os
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

USUAL_SIZE = (80, 24)


def size() -> tuple[int, int]:
    """Gives the columns and rows of the user's terminal, or the usual ones if there is none."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if columns and rows:
                return columns, rows
    return USUAL_SIZE


@contextmanager
def raw(resized: Callable[[], object]) -> Iterator[None]:
    """Has every key reach us as it is typed, Ctrl-C too. `resized` runs as a signal's handler."""
    before = termios.tcgetattr(0)

    def enter() -> None:
        tty.setraw(0, termios.TCSANOW)
        resized()

    handlers: dict[int, Callable[[], object]] = {
        signal.SIGWINCH: resized,
        signal.SIGCONT: enter,  # The shell took the terminal back while we were stopped.
        signal.SIGQUIT: lambda: sys.exit(128 + signal.SIGQUIT),
    }
    with ExitStack() as stack:
        stack.callback(_restore, before)
        for number in handlers:
            earlier = signal.signal(number, lambda received, _: handlers[received]())
            stack.callback(signal.signal, number, earlier)
        enter()
        yield


def _restore(modes: list[object]) -> None:
    with suppress(termios.error):  # It has hung up.
        termios.tcsetattr(0, termios.TCSANOW, modes)  # type: ignore[arg-type]
        # Keys meant for the sandbox, and answers to its queries, must not reach the user's shell.
        termios.tcflush(0, termios.TCIFLUSH)


class Escape:
    """Finds `~.` at the start of a line, as ssh does. There, `~~` stands for one `~`."""

    def __init__(self) -> None:
        self.left = False
        self._line_begins, self._after_tilde = True, False

    def filter(self, keys: bytes) -> bytes:
        """Gives the keys that are the program's."""
        passed = bytearray()
        for key in keys:
            if self.left:
                break
            if self._after_tilde:
                self._after_tilde, self.left = False, key == ord(".")
                passed += b"" if self.left else b"~" if key == ord("~") else bytes([ord("~"), key])
            elif self._line_begins and key == ord("~"):
                self._after_tilde = True
            else:
                passed.append(key)
            self._line_begins = key in b"\r\n"
        return bytes(passed)
