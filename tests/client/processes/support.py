import pyte

from goldcage import Action

CAT = Action.command(["cat"])


def read_until(chunks, wanted):
    """The output, as far as the chunk that completes `wanted`."""
    seen = b""
    for chunk in chunks:
        assert not chunk.dropped
        if wanted in (seen := seen + chunk.data):
            return seen
    raise AssertionError(f"the output ended without {wanted!r}: {seen[-2000:]!r}")


def whole(chunks):
    chunks = list(chunks)
    assert not any(chunk.dropped for chunk in chunks)
    return b"".join(chunk.data for chunk in chunks)


def numbers(count):
    """What `seq` prints."""
    return b"".join(b"%d\n" % n for n in range(1, count + 1))


def check_places(chunks, written):
    """Each chunk is its part of `written`, and they and their gaps come to all of it."""
    at = 0
    for chunk in chunks:
        at += chunk.dropped
        assert chunk.offset == at
        assert chunk.data == written[at : at + len(chunk.data)]
        at += len(chunk.data)
    assert at == len(written)


class Screen:
    """What a person would see of a process's terminal."""

    def __init__(self, process, cols, rows):
        self._process, self._screen = process, pyte.Screen(cols, rows)
        self._stream, self._chunks = pyte.ByteStream(self._screen), process.logs(follow=True)

    @property
    def lines(self):
        return [line.rstrip() for line in self._screen.display if line.strip()]

    def until(self, condition):
        while not (self.lines and condition(self.lines)):
            chunk = next(self._chunks, None)
            assert chunk, "it ended, showing:\n" + "\n".join(self.lines)
            self._stream.feed(chunk.data)

    def resize(self, cols, rows):
        self._screen.resize(rows, cols)
        self._process.resize(cols, rows)

    def close(self):
        self._chunks.close()
