"""RUN steps, on gVisor. The conformance suite holds each runtime to the same layers."""

import io
import tarfile
from contextlib import closing
from textwrap import dedent

import pytest

from goldcage_workers.agent_link.layer_calls import LayerCalls
from goldcage_workers.builds.site import BuildFailed
from tests.support.dockerd import Dockerd
from tests.workers.builds.support import Site, link, listing, owned, programs, tar_of


@pytest.fixture
def site(gvisor, base_image, tmp_path):
    with closing(Site(tmp_path, gvisor, base=base_image)) as made:
        yield made


def test_each_form_of_run_has_its_user_folder_shell_and_variables(site):
    text = """
        FROM base
        ARG WORD=argument
        ENV SET=variable
        RUN useradd --uid 500 --create-home app
        USER app
        WORKDIR /app
        RUN echo $(id -un) $PWD $HOME $WORD $SET >shell
        RUN ["python3", "-c", "open('exec', 'w').write('$WORD')"]
        RUN <<A cat >first && <<-'B' cat >second
        $WORD
        A
        \t$WORD
        \tB
        RUN <<EOF
        #!/usr/bin/env python3
        open("script", "w").write("python")
        EOF
        SHELL ["/bin/bash", "-c"]
        RUN --mount=type=cache,target=/app/cache [[ -d cache ]] && printf 'no line end' >&2
        CMD ["never", "run"]
    """
    built = site.build(text)
    assert listing(built.rootfs / "app") == {
        "shell": "app /app /home/app argument variable\n",
        "exec": "$WORD",
        "first": "argument\n",
        "second": "$WORD\n",
        "script": "python",
    }
    assert owned(built.rootfs / "app/shell")[0] == 500
    assert site.output.endswith('\nno line end\n[13/13] line 20: CMD ["never", "run"]\n')
    assert site.sandboxes == 1


def test_only_the_steps_after_a_change_run_again(site):
    text = """
        FROM scratch
        ADD tools.tar /
        COPY early /app/
        RUN od -N16 /dev/urandom >/app/first
        COPY late /app/
        ARG WORD
        RUN od -N16 /dev/urandom >/app/second
    """
    last, tools = {}, {"tools.tar": programs("/bin/sh", "/usr/bin/od")}

    def ran(context, **options):
        files = listing(site.build(text, context | tools, **options).rootfs / "app")
        changed = [name for name in ("first", "second") if files[name] != last.get(name)]
        last.update(files)
        return changed

    context = {"early": "1", "late": "1"}
    assert ran(context) == ["first", "second"]
    assert ran({"early": {"content": "1", "mtime": 99}, "late": "1", "other": ""}) == []
    assert site.sandboxes == 0
    assert ran(context | {"late": "2"}) == ["second"]
    assert ran(context, build_args={"WORD": "new"}) == ["second"]
    assert ran(context) == ["second"]  # The earlier layer, which the cache still has.
    del site.kept[next(iter(site.kept))]
    assert ran(context) == ["first", "second"]
    assert ran(context, cache=False) == ["first", "second"]


def test_the_profiles_variables_and_files_reach_a_step_and_not_the_image(site):
    site.session = {"env": {"https_proxy": "the proxy"}, "trust": b"certificates"}
    built = site.build("FROM base\nRUN echo $https_proxy; cat /run/goldcage/ca.pem")
    assert site.output.endswith("the proxy\ncertificates\n")
    assert "https_proxy" not in built.env
    assert list(site.kept.values()) == [bytes(1024)]


def test_a_step_leaves_no_process_for_the_next(site):
    text = "FROM base\nRUN setsid sleep 600 & echo $! >/pid\nRUN ! kill -0 $(cat /pid)"
    site.build(text)
    assert "No such process" in site.output


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("RUN echo why >&2; exit 7", "line 2: RUN exited with code 7"),
        ("USER absent\nRUN true", "line 3: the image has no user 'absent'"),
        ("COPY large /\nRUN true", "line 3: .*No space left on device; raise disk_mb"),
    ],
)
def test_a_step_that_fails_names_its_line_and_is_not_cached(site, steps, said):
    site.limits = {"disk_mb": 16}
    with pytest.raises(BuildFailed, match=said):
        site.build(f"FROM base\n{steps}", {"large": bytes(20 << 20)})
    assert site.kept == {}


def test_what_a_sandbox_gives_as_its_layer_stays_inside_the_image(site, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (outside / "canary").write_text("the host's")
    layers = [
        tar_of({"out": link(outside), "out/new": ""}),
        tar_of({"out/.wh.canary": "", "out/.wh..wh..opq": ""}),
        tar_of({"hard": {"type": tarfile.LNKTYPE, "linkname": "out/canary"}}),
    ]
    monkeypatch.setattr(LayerCalls, "export", lambda _, write: write(layers.pop(0)))
    with pytest.raises(BuildFailed, match="line 4: cannot unpack 'hard': No such file"):
        site.build("FROM base" + "\nRUN true" * 3)
    assert listing(outside) == {"canary": "the host's"}


LIKE_DOCKER = """
    ARG PARENT=base
    FROM $PARENT AS tools
    WORKDIR /out
    COPY src/*.py data.tgz ./
    RUN chmod 750 a.py && chown 7:8 b.py && ln -s a.py link && mkdir -m 700 empty

    FROM $PARENT
    ARG WHO=app
    ENV ROOT=/app QUOTED="a  'b'" ESCAPED=c\\ \\$d
    ENV PLAIN ${ROOT}/x ${UNSET:-"y z"}
    RUN useradd --uid 500 $WHO
    WORKDIR $ROOT
    WORKDIR in
    COPY --from=tools /out ../tools
    COPY --chown=500:7 src ../owned/
    COPY ["src/with space", "to-a", "./"]
    ADD data.tgz /app/unpacked
    RUN rm -r ../owned/deep && mv ../unpacked/d ../unpacked/e && chown $WHO .
    USER $WHO
    RUN echo "$QUOTED $ESCAPED $PLAIN $HOME $(id)" \\
        # A remark.
        >said
"""


@pytest.mark.timeout(900)
def test_a_dockerfile_gives_the_files_and_settings_that_docker_gives(site, base_image):
    data = tar_of({"d/f": {"content": "f", "mode": 0o600, "uid": 3, "gid": 4}}, "gz")
    context = {"src/a.py": "a", "src/b.py": {"content": "b", "mode": 0o755, "uid": 9}}
    context |= {"src/with space": "", "src/deep/c": "", "to-a": link("src/a.py"), "data.tgz": data}
    built = site.build(LIKE_DOCKER, context)
    ours = io.BytesIO()
    with tarfile.open(fileobj=ours, mode="w") as archive:
        archive.add(built.rootfs / "app", "app")

    with Dockerd() as docker:
        docker.import_folder(base_image.rootfs, "base")
        packed = io.BytesIO(tar_of(context | {"Dockerfile": dedent(LIKE_DOCKER)}))
        options = {"custom_context": True, "network_mode": "none", "decode": True}
        said = list(docker.api.build(fileobj=packed, tag="theirs", **options))
        assert "error" not in said[-1], said
        container = docker.api.create_container("theirs", ["true"])
        theirs = b"".join(docker.api.get_archive(container, "/app")[0])
        config = docker.api.inspect_image("theirs")["Config"]

    assert _described(ours.getvalue()) == _described(theirs)
    assert (built.user, built.workdir) == (config["User"], config["WorkingDir"])
    for name, _, value in (each.partition("=") for each in config["Env"]):
        assert built.env[name] == value


def _described(packed):
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {
            entry.name: (
                *(entry.type, entry.uid, entry.gid, oct(entry.mode & 0o7777), entry.linkname),
                entry.isreg() and archive.extractfile(entry).read(),
            )
            for entry in archive
        }
