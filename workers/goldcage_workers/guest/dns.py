"""Reads a DNS question and writes its answer. No question ever leaves the sandbox."""

_HEADER_BYTES = 12
_ADDRESS = b"\0\1\0\1"  # The type A, in the class IN.
_NO_SUCH_NAME = 3


class Question:
    """The one question of a query. Making one raises `ValueError` for anything else."""

    def __init__(self, query: bytes) -> None:
        if len(query) <= _HEADER_BYTES or query[2] & 0xF8 or query[4:6] != b"\0\1":
            raise ValueError("not a query")
        labels, at = [], _HEADER_BYTES
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size])
            at += size + 1
            if size > 63 or at > _HEADER_BYTES + 254 or at + 5 > len(query):
                raise ValueError("not a name")
        self.name = b".".join(labels).decode("ascii").lower()
        if not self.name.replace(".", "").replace("-", "").replace("_", "").isalnum():
            raise ValueError("not a host's name")
        self._query = query[: at + 5]
        self.wants_address = self._query.endswith(_ADDRESS)

    def answer(self, address: bytes | None) -> bytes:
        """Gives the reply. With no address, the name does not exist."""
        # It points to the question's name, and may be kept for no time.
        record = b"\xc0\x0c" + _ADDRESS + bytes(4) + b"\0\4" + address if address else b""
        records = [record] if record and self.wants_address else []
        flags = bytes([0x84 | self._query[2] & 1, 0x80 if address else 0x80 | _NO_SUCH_NAME])
        counts = bytes([0, 1, 0, len(records), 0, 0, 0, 0])
        return b"".join((self._query[:2], flags, counts, self._query[_HEADER_BYTES:], *records))
