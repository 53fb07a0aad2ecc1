import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.result import Files
from goldcage_infra.cli import outputs
from goldcage_infra.terminal import one_line, print_table


@given(st.text(st.characters(categories=["Cc", "Cf", "Cs", "Zl", "Zp", "Ll"])))
def test_no_text_can_steer_a_terminal_or_break_a_line(text):
    shown = one_line(text)
    assert len(shown.splitlines()) <= 1
    for character in shown:
        assert unicodedata.category(character) not in ("Cc", "Cs")
        assert unicodedata.bidirectional(character) not in ("RLO", "LRO", "RLI", "RLE")


def test_a_table_shows_markup_and_escapes_as_text(capsys):
    print_table(("a", "b"), [("[red]x[/]", "\x1b]0;title\x07"), ("日本", None)])
    assert capsys.readouterr().out.splitlines() == [
        "A          B",
        "[red]x[/]  \\x1b]0;title\\x07",
        "日本       -",
    ]


def test_files_are_saved_only_inside_their_folder(tmp_path, capsys):
    folder, outside = tmp_path / "out", tmp_path / "outside"
    folder.mkdir()
    outside.mkdir()
    (outside / "kept").write_text("mine")
    (folder / "door").symlink_to(outside)
    (folder / "link").symlink_to(outside / "kept")
    escapes = ["../outside/kept", "door/kept", str(outside / "kept"), "..", "a\0b"]
    files = Files({name: lambda: [b"theirs"] for name in [*escapes, "link", "deep/file"]})

    assert not outputs.save(files, folder)
    assert capsys.readouterr().err.count("cannot save") == len(escapes)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "mine"}
    assert (folder / "deep/file").read_text() == (folder / "link").read_text() == "theirs"
    assert sorted(path.name for path in folder.iterdir()) == ["deep", "door", "link"]
