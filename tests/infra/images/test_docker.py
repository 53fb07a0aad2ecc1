"""Images from Docker. The daemon is the test's own, and every image is made here."""

import os
import shutil

import pytest

from goldcage_workers.images.tool_lists import narrow

DOCKERFILE = """
FROM small
ENV PATH=/opt/tools:$PATH GREETING="hello there"
COPY greet /opt/tools/
RUN mkdir /notes && echo kept > /notes/a && echo lost > /notes/b && chmod u+s /bin/cat
RUN rm /notes/b && echo secret > /notes/c && chmod 600 /notes/c
COPY --chown=999:998 greet /work/
USER 999
WORKDIR /notes
ENTRYPOINT ["false"]
"""


@pytest.fixture(scope="module")
def docker(cli, dockerd):
    """`cli`, with a daemon that has `small`: a shell and a few programs, and no Python."""
    small = narrow(cli.store, cli.store.get("base"), ["sh", "cat", "chmod", "mkdir", "rm"])
    shutil.copytree(small.rootfs, root := cli.folder / "small", symlinks=True, ignore=_no_data)
    dockerd.import_folder(root, "small", ["ENV PATH=/usr/bin", "ENV FROM=docker"])
    cli.env |= dockerd.env
    yield cli
    assert dockerd.api.containers(all=True) == []


def _no_data(folder, names):
    return {"share", "home", "work", "etc"} & set(names)


def context(cli, dockerfile):
    (folder := cli.folder / "context").mkdir(exist_ok=True)
    (folder / "Dockerfile").write_text(dockerfile)
    (folder / "greet").write_text('#!/bin/sh\necho "$GREETING from $FROM"; cat /notes/*\n')
    (folder / "greet").chmod(0o755)
    return folder


def test_a_dockerfile_gives_its_files_and_environment_to_a_command(docker):
    docker("image", "build", "made", "--dockerfile", context(docker, DOCKERFILE))
    done = docker("run", "--image", "made", "--", "greet", code=1)
    assert b"/notes/c: Permission denied" in done.stderr
    assert done.stdout == b"hello there from docker\nkept\n"
    rootfs = docker.store.get("made").rootfs
    assert (rootfs / "usr/bin/cat").stat().st_mode == 0o100755
    assert not (rootfs / ".dockerenv").exists()
    assert os.listdir(rootfs / "dev") == []
    theirs = (rootfs / "work/greet").stat()
    assert (theirs.st_uid, theirs.st_gid) == (999, 998)
    details = docker.json("image", "inspect", "made")
    assert (details["user"], details["workdir"]) == ("999", "/notes")


def test_an_existing_image_is_copied_once(docker):
    first = docker("image", "build", "copy", "--docker-image", "small")
    again = docker("image", "build", "copy", "--docker-image", "small")
    assert b"Copying" in first.stderr
    assert (again.stdout, again.stderr) == (first.stdout, b"")
    details = docker.json("image", "inspect", "copy")
    assert details["env"] == {"PATH": "/usr/bin", "FROM": "docker"}
    assert details["origin"] == {"from": "docker", "source": "small"}


@pytest.mark.parametrize(
    ("dockerfile", "fault"),
    [("FROM small\nRUN echo no luck; exit 3", "code: 3 (after 'no luck')"), ("FORM a", "FORM")],
)
def test_a_failed_build_says_why(docker, dockerfile, fault):
    done = docker("image", "build", "bad", "--dockerfile", context(docker, dockerfile), code=1)
    assert fault in done.stderr.decode().splitlines()[-1]
    assert "bad" not in docker.store.names()


def test_a_failed_build_keeps_its_log_until_one_succeeds(docker):
    steps = "FROM small\nRUN echo $((6 * 7))\n"
    failing = context(docker, f"{steps}RUN exit 1")
    done = docker("image", "build", "logged", "--dockerfile", failing, code=1)
    log = docker.store.log_of("logged")
    assert done.stderr.decode().endswith(f"the whole log is in {log}\n")
    assert "42" in log.read_text().splitlines()
    docker("image", "build", "logged", "--dockerfile", context(docker, steps))
    assert not log.exists()


def test_a_daemon_that_is_not_there_is_named(docker):
    absent = {"GOLDCAGE_DOCKER_HOST": f"unix://{docker.folder}/absent"}
    line = docker.refusal("image", "build", "a", "--docker-image", "small", env=absent)
    assert "cannot reach Docker" in line
