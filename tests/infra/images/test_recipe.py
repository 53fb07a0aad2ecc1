import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from goldcage_core.errors import ConfigError
from goldcage_infra.images.recipe import Recipe

CLEAN = 'version = 1\napt = ["g++", "git"]\npip = ["numpy>=2", "scikit-learn"]\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (path := tmp_path / "image.toml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return Recipe.load(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        'pip = ["scikit_learn", " numpy >= 2 "]\napt = ["git", "g++ ", "git"]',
    ],
)
def test_a_file_reads_the_same_however_it_was_typed_or_saved(load, content):
    assert load(content) == load(CLEAN)
    assert load(content).pip == ["numpy>=2", "scikit-learn"]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "lists nothing"),
        ("version = 2\nnew = 1", "version 2 is unknown"),
        ('pips = ["a"]', "did you mean 'pip'"),
        ('pip = "pandas"', "pip: must be a valid list"),
        ("pandas\nnumpy", "not valid TOML"),
        ('apt = []\rpip =\xa0["a"]', "line 2.*retype the no-break space"),
        ("pip = [\u201ca\u201d]", "retype the left double quotation mark"),
        ("# a\xa0b\npip = [", r"\(at end of document\)$"),
        ('apt = ["git", "git curl"]', "apt, entry 2: 'git curl' is not a Debian package"),
        ('apt = ["git; touch x"]', "not a Debian package"),
        ('apt = ["-oDebug=1"]', "not a Debian package"),
        ('apt = ["bash-"]', "not a Debian package"),
        ('pip = ["--index-url=x"]', "not a Python package"),
        ('pip = ["a.tar.gz"]', "by name"),
        ('pip = ["a @ file:///a"]', "by name"),
        ('pip = ["https://me:hunter2@example.com/a"]', "an address is not a Python package"),
        ('env = { "A B" = "c" }', "cannot name a variable"),
        ('warm = ["os; print(1)"]', "not a Python module"),
        ('preload = ["scikit-learn"]', "not a Python module"),
        (f"preload = {[f'module_{number}' for number in range(900)]}", "list fewer"),
        ('env.GOLDCAGE_PRELOAD = "os"', "comes from `preload`"),
        ("pip = " + json.dumps(["a"] * 1001), "at most 1000"),
    ],
)
def test_a_fault_is_one_line_that_names_the_file_and_the_cause(load, content, fault):
    with pytest.raises(ConfigError, match=rf"image\.toml.*{fault}") as caught:
        load(content)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


@given(st.sampled_from(["apt", "pip"]), st.text("ab1-+.=,/@ \n$;'", max_size=6))
def test_no_accepted_name_is_an_option_a_path_or_two_names(field, text):
    try:
        (name,) = getattr(Recipe(**{field: [text]}), field)
    except ValidationError:
        return
    assert name[0].isalnum()
    assert not set(name) & set("/ \n$'" + ",;" * (field == "apt"))
