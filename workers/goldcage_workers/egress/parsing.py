"""Makes h11's connections, with two of its patterns replaced by equals that do not backtrack.

h11's own take many seconds over one line of spaces, and a match holds up every thread of the
process. It does not document them, so they have a contract test.
"""

import re

import h11
from h11 import _abnf, _readers

_SPACE = r"[ \t]*+"
_FIELD = rf"(?P<field_name>{_abnf.field_name}):{_SPACE}(?P<field_value>{_abnf.field_value}){_SPACE}"
_CHUNK = rf"(?P<chunk_size>{_abnf.chunk_size})(?:(?P<chunk_ext>{_abnf.chunk_ext})|{_SPACE})\r\n"

_readers.header_field_re = re.compile(_FIELD.encode())
_readers.chunk_header_re = re.compile(_CHUNK.encode())


def connection(role: type[h11.CLIENT] | type[h11.SERVER], max_head: int) -> h11.Connection:
    """Gives one that may be fed hostile bytes."""
    return h11.Connection(role, max_head)
