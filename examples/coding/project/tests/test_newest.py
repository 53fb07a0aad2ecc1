from unittest.mock import Mock

from releases import newest


def test_a_listing_that_fails_is_asked_again():
    assert newest(Mock(side_effect=[OSError, ["1.0"]])) == "1.0"


def test_ten_comes_after_nine():
    assert newest(lambda: ["1.9", "1.10"]) == "1.10"
