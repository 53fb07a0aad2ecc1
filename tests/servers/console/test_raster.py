import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.console.raster import MAX_PIXELS, MEDIA_TYPES, sniff
from tests.servers.console.support import png


def jpeg(width, height, before=b""):
    frame = b"\xff\xc0" + struct.pack(">HBHH", 11, 8, height, width)
    return b"\xff\xd8\xff\xe0\0\4ab" + before + frame


def webp(kind, body):
    return b"RIFF\0\0\0\0WEBP" + kind + b"\0\0\0\0" + body


def of_each_kind(width, height):
    less = width - 1, height - 1
    return [
        ("image/png", png(claims=(width, height))),
        ("image/gif", b"GIF89a" + struct.pack("<HH", width, height)),
        ("image/jpeg", jpeg(width, height)),
        ("image/webp", webp(b"VP8 ", b"\0\0\0\x9d\1\x2a" + struct.pack("<HH", width, height))),
        ("image/webp", webp(b"VP8L", b"/" + struct.pack("<I", less[0] | less[1] << 14))),
        ("image/webp", webp(b"VP8X", bytes(4) + b"".join(n.to_bytes(3, "little") for n in less))),
    ]


@given(st.integers(1, 16383), st.integers(1, 16383))
def test_an_image_is_known_by_its_header_unless_it_would_unpack_too_far(width, height):
    for media_type, data in of_each_kind(width, height):
        fit = width * height <= MAX_PIXELS
        assert sniff(data) == ((media_type, width, height) if fit else None)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'<svg xmlns="http://www.w3.org/2000/svg"/>',
        b"<!doctype html>",
        b"%PDF-1.7",
        png()[:20],
        png(claims=(0, 5)),
        # A decoder takes this marker to have no length, and so would find the large frame.
        jpeg(1, 1, before=b"\xff\x01\0\x0b" + jpeg(60000, 60000)[8:]),
    ],
)
def test_anything_else_is_not_an_image(data):
    assert sniff(data) is None


@given(st.sampled_from(of_each_kind(9, 9)), st.integers(0, 32), st.binary(max_size=64))
def test_a_damaged_header_never_raises(sample, keep, rest):
    found = sniff(sample[1][:keep] + rest)
    assert found is None or (
        found.media_type in MEDIA_TYPES and 0 < found.width * found.height <= MAX_PIXELS
    )
