from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.times import stamp


@given(st.integers(0, 2**32), st.integers(0, 999))
def test_a_stamp_is_spelled_as_the_standard_library_spells_it(second, millisecond):
    seconds = second + (millisecond + 0.5) / 1000
    assert stamp(seconds) == datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
