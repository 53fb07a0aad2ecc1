import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core import dockerfile
from goldcage_core.contract.builds import Recipe
from goldcage_core.dockerfile.references import Reference
from goldcage_core.dockerfile.stages import plan
from goldcage_core.dockerfile.syntax import MAX_BYTES, parse
from goldcage_core.dockerfile.variables import expand
from goldcage_core.errors import InvalidAction

PLAIN = "# A remark\nFROM base\n\nRUN one \\\n  # between\n\n  two\nRUN <<END\nthree\nEND\n"


def check(text, registries=(), **options):
    dockerfile.check(Recipe(dockerfile=text, **options), registries)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("RUN", "run").replace("\\", "\\ \t").rstrip().encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "Dockerfile").write_bytes(saved)
    assert parse(dockerfile.read(tmp_path / "Dockerfile")) == parse(PLAIN)


def test_lines_are_joined_and_keep_the_number_of_their_first():
    assert [(step.line, str(step)) for step in parse(PLAIN)] == [
        (2, "FROM base"),
        (4, "RUN one   two"),
        (8, "RUN <<END"),
    ]
    assert str(parse("# syntax=any\n# escape=`\nRUN a\\ `\nb")[0]) == "RUN a\\ b"


@pytest.mark.parametrize(
    ("source", "said"),
    [(b"#" * (MAX_BYTES + 1), "larger than 256 KiB"), (b"FROM \xff\xff base", "save it as UTF-8")],
    ids=["large", "binary"],
)
def test_what_is_no_dockerfile_is_refused(source, said):
    with pytest.raises(InvalidAction, match=said):
        dockerfile.read(source)


@pytest.mark.parametrize(
    ("text", "contents"),
    [
        ("RUN <<A cat >a && <<-'B' cat\n# a\n\nA\n\tb\n\tB", ["# a\n\n", "b\n"]),
        ("RUN cat << EOF\na \\\nEOF", ["a \\\n"]),
        ("RUN echo '<<A' \"<<B\" $(( 1 << n )) <<<word # don't", []),
        ("ENV A=1 <<B", []),
    ],
)
def test_here_documents_are_found_where_a_shell_would_find_them(text, contents):
    (step,) = parse(text)
    assert [document.content for document in step.documents] == contents


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("ONBUILD RUN x", "ONBUILD is not supported"),
        ("CPY a b", "did you mean 'copy'"),
        ("RUN --security=insecure x", "'--security' is not supported"),
        ("RUN --network=host x", "profile sets the network"),
        ("RUN --mount=type=secret,id=a x", "only as type=cache"),
        ("RUN --mount=type=cache,target=/a --mount=target=/b x", "only as type=cache"),
        ("COPY --parents a b", "'--parents' is not supported"),
        ("COPY --chmod=+x a b", "in octal"),
        ("COPY --from=0 a b", "not an earlier stage"),
        ("COPY a", "needs a source and then a destination"),
        ("ADD https://files.example/a /a", "fetch it in a RUN"),
        ("RUN <<END", "never ends"),
        ("RUN", "nothing after it"),
        ("ENV A", "NAME=value"),
        ('ENV A="b', 'closing " is missing'),
        ("ENV A=${B#c}", "is not supported"),
        ("ENV A=" + "${B:-" * 30, "nested"),
        ("SHELL bash -c", "JSON array"),
        ("FROM base stage", "FROM base AS name"),
        ("FROM $NOTHING", "cannot name an image"),
        ("FROM ${TAG:?}", "give it in build_args"),
    ],
)
def test_what_is_not_supported_is_refused_by_its_line(line, said):
    with pytest.raises(InvalidAction, match=r"^dockerfile: line 3: ") as refusal:
        check(f"FROM base\n\n{line}\nRUN true")
    assert said in str(refusal.value)


def test_metadata_and_the_flags_that_change_no_files_are_accepted():
    text = """FROM --platform=$BUILDPLATFORM base
        LABEL a="b c"
        EXPOSE 80
        VOLUME /data
        HEALTHCHECK --interval=5s CMD true
        ENTRYPOINT []
        COPY --link a b
        RUN --network=default --mount=type=cache,target=/root/.cache true"""
    assert len(plan(Recipe(dockerfile=text)).stages[0].steps) == 7


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("over 128 KiB", "ARG A=aa\n" + "ARG A=$A$A\n" * 20),
        ("over 512 KiB", "ARG A=aa\n" + "ARG A=$A$A\n" * 16 + "ARG B=$A C=$A D=$A E=$A\n"),
        ("over 200 variables", "ARG " + "A " * 201 + "\n"),
        ("over 1,000 instructions", "ARG A\n" * 1000),
        ("over 50 stages", "FROM base\n" * 50),
        ("over 1,024 characters", f"FROM base\nCOPY {'*' * 1025} /\n"),
    ],
    ids=lambda value: value[:20],
)
def test_a_dockerfile_has_limits(said, text):
    with pytest.raises(InvalidAction, match=said):
        check(text + "FROM base")


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("$A/${A}x$NONE", "a b/a bx"),
        ("'$A'\"$A\"\\$A", "$Aa b$A"),
        ('"a\\b\\""', 'a\\b"'),
        ("${EMPTY:-x}${EMPTY-y}${NONE-${A}}", "xa b"),
        ("${EMPTY:+x}${EMPTY+y}${A:+z}", "yz"),
        ("5$ $", "5$ $"),
    ],
)
def test_words_expand_as_in_docker(word, value):
    assert expand(word, {"A": "a b", "EMPTY": ""}.get) == value


def test_only_the_stages_that_the_target_needs_are_planned_or_judged():
    text = "FROM base AS A\nFROM far.example/x AS b\nFROM a AS c\nFROM base\nCOPY --from=c x y"
    assert [stage.number for stage in plan(Recipe(dockerfile=text)).stages] == [0, 2, 3]
    check(text)
    with pytest.raises(InvalidAction, match=r"line 2: .*'far\.example'"):
        check(text, target="b")
    with pytest.raises(InvalidAction, match=r"^target: no stage"):
        check(text, target="d")


@pytest.mark.parametrize(
    "text",
    [
        "FROM far.example/a",
        "FROM near.example:5000/a",
        "FROM near.example.far.example/a",
        "FROM localhost/a",
        "FROM base\nCOPY --from=far.example/a b c",
        "ARG HOST=near.example\nFROM $HOST/a",
    ],
)
def test_a_registry_that_the_policy_does_not_name_is_refused(text):
    options = {"build_args": {"HOST": "far.example"}}
    check(text, None, **options)
    with pytest.raises(InvalidAction, match="allows no pull"):
        check(text, ["near.example"], **options)


def test_a_name_with_no_host_is_in_the_first_registry_and_by_default_in_none():
    registries = ["*.example", "near.example", "other.example"]
    found = [str(Reference.parse(name).located(registries)) for name in ("python:3", "team/app")]
    assert found == ["near.example/library/python:3", "near.example/team/app"]
    assert str(Reference.parse("a:1").located(["mirror"])) == "mirror:443/library/a:1"
    with pytest.raises(InvalidAction, match="names no registry"):
        check("FROM python:3")


@pytest.mark.parametrize(
    "name",
    ["dir:/etc", "oci-archive:/a.tar", "docker://a.example/b", "/etc", "../a", "-a", "a/../b"],
)
def test_a_reference_can_name_no_transport_or_path(name):
    with pytest.raises(ValueError, match="cannot name an image"):
        Reference.parse(name)


PIECES = [
    *("\nFROM ", "\nRUN ", "\nCOPY ", "\nENV ", "\nARG ", "\nWORKDIR ", "\nSHELL ", "\nA", "\n"),
    *("--from=", "--mount=", "--chmod=", "<<", "<<A", " AS ", "${", "}", ":-", "base", '["a"]'),
    *"A $\"'\\=#[]/:@0é²\t\x0c",
]


@given(st.sampled_from(PIECES[:7]), st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_accepted_or_refused_in_one_line(keyword, pieces):
    said = "dockerfile: line 1: accepted"
    try:
        check("FROM base" + keyword + "".join(pieces))
    except InvalidAction as error:
        said = str(error)
    assert said.startswith("dockerfile: line ")
    assert said.isprintable()
