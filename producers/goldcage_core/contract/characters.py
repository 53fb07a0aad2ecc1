"""Keeps UTF-8 characters whole in output that arrives in pieces."""

import codecs


class WholeCharacters:
    """Holds back the start of a UTF-8 character until the rest arrives."""

    def __init__(self) -> None:
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        data = self.held + data
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        decoder.decode(data[-3:])
        self.held = decoder.getstate()[0]
        return data[: len(data) - len(self.held)]
