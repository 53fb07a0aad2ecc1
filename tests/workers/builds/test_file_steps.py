"""Builds that run nothing, and so need no sandbox."""

import tarfile

import pytest

from goldcage_core.errors import Unavailable
from goldcage_workers.builds import workspace
from goldcage_workers.builds.site import BuildFailed
from tests.workers.builds.support import Site, folder, link, listing, owned, tar_of

CONTEXT = {"a.txt": "a", "b.txt": "b", "src/c": "c", "src/to-c": link("c"), "to-a": link("/a.txt")}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def outside(tmp_path):
    """A folder of the host's, which no build may read or change."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/canary").write_text("the host's")
    yield tmp_path / "outside"
    assert listing(tmp_path / "outside") == {"canary": "the host's"}


@pytest.mark.parametrize(
    ("steps", "files"),
    [
        ("COPY a.txt /app/new", {"new": "a"}),
        ("COPY a.txt b.txt /app/", {"a.txt": "a", "b.txt": "b"}),
        ("WORKDIR /app\nCOPY a.txt /app", {"a.txt": "a"}),
        ("WORKDIR /app\nWORKDIR in\nCOPY *.txt none* .", {"in/a.txt": "a", "in/b.txt": "b"}),
        ("COPY src /app", {"c": "c", "to-c": "-> c"}),
        ("COPY to-a ../../b.txt /app/", {"to-a": "a", "b.txt": "b"}),
        ('ARG N=a\nCOPY ["$N.txt", "/app/a b"]', {"a b": "a"}),
        ("ARG N=n\nCOPY <<A <<'B' /app/\n\"$N\"\\n\nA\n$N\nB", {"A": '"n"\\n\n', "B": "$N\n"}),
    ],
)
def test_copy_puts_files_where_docker_does(site, steps, files):
    assert listing(site.build(f"FROM scratch\n{steps}", CONTEXT).rootfs / "app") == files


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("COPY none /", "the context has no 'none'"),
        ("COPY a.txt b.txt /one", "end it with a /"),
        ("COPY src /file/in", "'/file' is a file, not a folder"),
        ("COPY --chown=nobody a.txt /", "/etc/passwd has no 'nobody'"),
        ("COPY --from=absent a /", "'absent' is none of the fleet's images"),
        ("FROM --platform=linux/s390x scratch", "builds only for linux/"),
    ],
)
def test_a_step_that_cannot_be_taken_fails_with_its_line(site, step, said):
    with pytest.raises(BuildFailed, match=r"^line 3: ") as failure:
        site.build(f"FROM scratch\nCOPY a.txt /file\n{step}", CONTEXT)
    assert said in str(failure.value)


def test_settings_pass_to_later_stages_and_arguments_stay_out_of_the_image(site):
    text = """
        ARG SHARED=shared HIDDEN=hidden
        FROM scratch AS first
        ARG SHARED GIVEN=default
        ENV A=old PATH=/opt:$PATH
        ENV A=new B=$A C="$SHARED $GIVEN ${HIDDEN:-unseen}"
        WORKDIR /app
        USER 7:8
        FROM first
        ENV D two words
    """
    built = site.build(text, build_args={"GIVEN": "given", "UNDECLARED": "x"})
    assert built.env.pop("PATH").startswith("/opt:/usr/local/sbin:")
    assert built.env == {"A": "new", "B": "old", "C": "shared given unseen", "D": "two words"}
    assert (built.user, built.workdir) == ("7:8", "/app")
    assert site.output.endswith("[8/8] line 9: ENV D two words\n")


def test_a_later_stage_leaves_its_parent_as_it_was(site):
    text = """
        FROM scratch AS parent
        COPY a.txt /file
        FROM parent AS child
        COPY b.txt /file
        FROM scratch
        COPY --from=parent /file /app/parent
        COPY --from=1 /file /app/child
    """
    assert listing(site.build(text, CONTEXT).rootfs / "app") == {"parent": "a", "child": "b"}


def test_a_folder_is_merged_through_a_link_to_one(site):
    context = {"first/bin": link("usr/bin"), "first/usr/bin/old": "old", "second/bin/new": "new"}
    built = site.build("FROM scratch\nCOPY first /app\nCOPY second /app", context)
    files = {"bin": "-> usr/bin", "usr/bin/old": "old", "usr/bin/new": "new"}
    assert listing(built.rootfs / "app") == files


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_add_unpacks_an_archive_by_its_content_and_copy_does_not(site, compression):
    context = {"data": tar_of({"in/file": "x" * (3 << 20)}, compression), "not.tar": "plain"}
    built = site.build("FROM scratch\nADD data not.tar /app/\nCOPY data /", context)
    assert listing(built.rootfs / "app") == {"in/file": "x" * (3 << 20), "not.tar": "plain"}
    assert (built.rootfs / "data").read_bytes() == context["data"]


@pytest.mark.needs_setup
def test_owners_and_modes_are_kept_or_given(site):
    context = {
        "passwd": "app:x:500:600::/:\n",
        "tool": {"content": "", "mode": 0o4750, "uid": 9},
        "tree": folder(),
        "tree/private": folder(mode=0o700),
    }
    text = """
        FROM scratch AS first
        COPY passwd /etc/
        COPY tool /app/
        COPY --chown=app tree /app/made/
        COPY --chown=app:3 --chmod=600 tool /app/given
        USER app
        WORKDIR /app/home
        FROM scratch
        COPY --from=first /app /app
    """
    app = site.build(text, context).rootfs / "app"
    assert {str(path.relative_to(app)): owned(path) for path in app.rglob("*")} == {
        "tool": (0, 0, 0o750),
        "made": (500, 600, 0o755),
        "made/private": (500, 600, 0o700),
        "given": (500, 3, 0o600),
        "home": (500, 600, 0o755),
    }


@pytest.mark.parametrize("source", ["out/canary", "direct", "up/outside/canary"])
def test_no_link_in_the_context_reads_the_hosts_files(site, outside, source):
    context = {"out": link(outside), "direct": link(outside / "canary"), "up": link("../..")}
    with pytest.raises(BuildFailed, match="the context has no"):
        site.build(f"FROM scratch\nCOPY {source} /", context)


def test_no_link_leads_a_write_or_a_whiteout_to_the_host(site, outside):
    context = {"first/out": link(outside), "second/out/.wh.canary": "", "second/out/new": "new"}
    context |= {"out": link(outside), "out/planted": ""}
    text = "FROM scratch\nCOPY first /\nCOPY second /\nCOPY second/out/new /out/canary"
    built = site.build(text, context)
    assert listing(built.rootfs / outside.relative_to("/")) == {"new": "new", "canary": "new"}


@pytest.mark.parametrize(
    ("context", "said"),
    [
        ({"../../outside/new": ""}, "leads out of the image"),
        ({"a": {"type": tarfile.LNKTYPE, "linkname": "../../outside/canary"}}, "leads out"),
        ({"a": {"pax_headers": {"comment": "x" * 20_000}}}, "a header is over 16 KiB"),
        ({"a": "", "b": {"pax_headers": {"comment": "x" * 20_000}}}, "a header is over 16 KiB"),
        ({"a/.wh...": ""}, "names no file"),
        ({"a": link("a"), "a/b": ""}, "Too many levels"),
        (tar_of({"a": "x" * 5000})[:2000], "unexpected end of data"),
        (tar_of({"a": "x" * 5000}, "xz")[:-30], "cut short"),
        (tar_of({"a": ""})[:512] + b"junk" * 512, "a header is damaged"),
        (b"no archive" * 100, "cannot read a tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_context_fails_the_build(site, outside, context, said):
    with pytest.raises(BuildFailed, match=said) as failure:
        site.build("FROM scratch\nCOPY . /", context)
    assert str(site.folder) not in str(failure.value)


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [
        ("MAX_BYTES", 1 << 20, "has written over"),
        ("KEEP_FREE", 1 << 60, "does not fit"),
        ("TIMES_WHAT_IS_LEFT", 1e-9, "does not fit"),
    ],
)
def test_a_small_archive_cannot_fill_the_disk(site, monkeypatch, limit, value, said):
    monkeypatch.setattr(workspace, limit, value)
    with pytest.raises(BuildFailed, match=said):
        site.build("FROM scratch\nADD bomb /", {"bomb": tar_of({"a": bytes(20 << 20)}, "gz")})


def test_the_sites_own_error_is_not_blamed_on_the_dockerfile(site):
    def check():
        if any(site.folder.glob("files-*/a.txt")):
            raise Unavailable("the fleet is away")

    site.check = check
    with pytest.raises(Unavailable):
        site.build("FROM scratch\nCOPY . /", CONTEXT)


def test_links_cannot_make_a_wildcards_matches_countless(site):
    with pytest.raises(BuildFailed, match="over 50,000 matches"):
        site.build("FROM scratch\nCOPY */*/* /", {str(name): link(".") for name in range(40)})
