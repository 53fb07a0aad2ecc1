"""The command line on a real pseudo-terminal, whose screen an emulator keeps."""

import termios
from contextlib import contextmanager

import pexpect
import pyte

from tests.support.waiting import WAIT


class Terminal:
    def __init__(self, child):
        self.child, self.received = child, b""
        self.screen = pyte.Screen(100, 30)
        self._feed = pyte.ByteStream(self.screen).feed

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    @property
    def raw(self):
        return not termios.tcgetattr(self.child.child_fd)[3] & (termios.ICANON | termios.ECHO)

    def type(self, keys):
        self.child.send(keys)

    def shows(self, text):
        while text not in self.text:
            assert self._read(), self.received[-2000:]

    def exit_code(self):
        while self._read():
            pass
        return self.child.wait()

    def _read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, WAIT)
        except pexpect.EOF:
            return False
        except pexpect.TIMEOUT:
            raise AssertionError(f"the screen stays at:\n{self.text}") from None
        self.received += data
        self._feed(data)
        return True


@contextmanager
def at_a_terminal(cli, *arguments, env=None):
    program, *words = *cli.program, *arguments
    child = pexpect.spawn(
        program, words, env=cli.env | (env or {}), cwd=cli.folder, dimensions=(30, 100)
    )
    child.delaybeforesend = None
    try:
        yield Terminal(child)
    finally:
        child.close(force=True)


def session_state(cli, label):
    (session,) = (each for each in cli.json("sessions") if label in each["labels"])
    return session["state"]
