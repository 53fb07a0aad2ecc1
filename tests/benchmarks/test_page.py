"""The benchmark's figures in the manual."""

from xml.etree import ElementTree

import pytest

from benchmarks import page
from benchmarks.parts import PARTS
from benchmarks.rows import MISSED, Bar, Broken, Row, at_least

TEXT = """# Title

<!-- bench: one two -->
<!-- end -->

The method.

<!-- bench: three -->
<!-- end -->

<!-- bench: conditions -->
<!-- end -->
"""


@pytest.fixture
def written(tmp_path):
    (path := tmp_path / "performance.md").write_text(TEXT)
    page.write({name: [Row(f"row {name}", "1")] for name in ("one", "two", "three")}, "Here.", path)
    return path


def test_a_part_replaces_its_own_table_and_shows_no_target(written):
    bar = Bar("Speed", "a <bar>", 7, ours=True)
    row = Row("later", "7", 2, against="faster", must=at_least(3), bar=bar)
    page.write({"three": [row]}, "Here.", written)
    text = written.read_text()
    assert "| later | 7 | 2.00x faster |\n" in text
    assert "row three" not in text
    assert "| row one | 1 |  |\n| row two | 1 |  |\n\n<!-- end -->\n\nThe method." in text
    assert "a <bar>" in ElementTree.parse(written.with_suffix(".svg")).getroot().itertext()


@pytest.mark.parametrize(
    ("part", "conditions", "cause"),
    [
        ("one", "Here.", "run them together: one,two"),
        ("four", "Here.", "no place for four"),
        ("three", "Elsewhere.", "another machine"),
    ],
)
def test_a_run_that_would_leave_the_page_untrue_is_refused(written, part, conditions, cause):
    before = written.read_text()
    with pytest.raises(Broken, match=cause):
        page.write({part: [Row("later", "7")]}, conditions, written)
    assert written.read_text() == before


def test_the_manual_has_every_part_once_and_no_target():
    text = page.PAGE.read_text()
    named = [name for names in page.blocks(text) for name in names]
    assert sorted(named) == sorted([*PARTS, page.CONDITIONS])
    assert MISSED not in text
