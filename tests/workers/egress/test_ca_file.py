"""A bundle of certificates is read whole, however its parts were saved and joined."""

import pytest

from goldcage_workers.egress.tls import verifying
from tests.support.certificates import certificate


@pytest.mark.parametrize(
    ("first", "between", "second"),
    [
        ("utf-8", b"", "utf-16"),
        ("utf-16", b"", "utf-8"),
        ("utf-8", b"\0", "utf-8"),
        ("utf-16-le", b"", "utf-16-le"),
    ],
)
def test_no_certificate_is_lost(tmp_path, first, between, second):
    one, two = (certificate(tmp_path, name)[0].read_text() for name in ("one", "two"))
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(f"Ζυρίχη\n{one}".encode(first) + between + two.encode(second))
    subjects = {each["subject"][0][0][1] for each in verifying(bundle).get_ca_certs()}
    assert {"one", "two"} <= subjects
