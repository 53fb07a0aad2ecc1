"""The clients' calls for images, over Redis and over HTTP, with the worker played by hand."""

import asyncio
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from goldcage import AsyncClient, BuildError, Client, ImageNotFound, InvalidAction, WaitTimeout
from goldcage_core.contract import build_jobs
from goldcage_core.contract.builds import Recipe
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.images import records
from tests.support.images import Builder
from tests.support.images import store_folder as store_folder
from tests.support.storage import MIB, noise
from tests.support.waiting import WAIT, until

DOCKERFILE = "ARG V\nFROM base AS first\nCOPY . /app\n"


@pytest.fixture
def builder(ledger):
    (builder := Builder(ledger)).beat()
    return builder


@pytest.fixture
def behind():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_a_folder_reaches_the_worker_with_its_recipe(cage, builder, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "Dockerfile").write_bytes(b"\xef\xbb\xbf" + DOCKERFILE.replace("\n", "\r\n").encode())
    (folder / ".dockerignore").write_text("*.log\n")
    (folder / "data").write_bytes(noise(2 * MIB))
    (folder / "a.log").touch()
    how = {"build_args": {"V": "a=b c"}, "target": "first", "cache": False}
    job = cage.submit_build("app", folder, **how, timeout=77, labels=["nightly"])

    claim = builder.take()
    spec, read = claim.spec(), lambda part: b"".join(claim.inputs.read(part))
    assert (claim.job.id, spec.timeout, spec.labels) == (job.id, 77, {"nightly": ""})
    recipe = Recipe(dockerfile=DOCKERFILE, **how)
    assert build_jobs.read(spec.args, read(spec.source)) == ("app", recipe)
    with tarfile.open(fileobj=io.BytesIO(read(spec.stdin))) as context:
        assert context.getnames() == [".dockerignore", "Dockerfile", "data"]
        assert context.extractfile("data").read() == noise(2 * MIB)


def test_a_build_shows_its_output_as_it_comes_and_gives_its_image(cage, builder, behind):
    heard, seen = threading.Event(), []

    def hear(chunk):
        seen.append(chunk.data)
        heard.set()

    building = behind(cage.build_image, "app", source="base", on_log=hear, wait=WAIT)
    claim = builder.begin()
    claim.log(entry("stdout", b"step 1\n"))
    assert heard.wait(WAIT)
    builder.succeed(claim, stdout=b"done\n", env={"A": "1"}, user="app", workdir="/app")
    image = building.result()
    assert (image.name, image.env, image.user, image.workdir) == ("app", {"A": "1"}, "app", "/app")
    assert b"".join(seen) == b"step 1\ndone\n"
    assert cage.image("app") == image


def test_images_are_listed_and_deleted_by_their_tenant_alone(door, cage, builder, monkeypatch):
    monkeypatch.setattr(records, "PAGE", 2)
    built = [builder.build(name).info() for name in ("a", "b+1", "c@2")]
    with Client(**door.way("other")) as other:
        assert (other.images(), other.delete_image("a")) == ([], False)
        with pytest.raises(ImageNotFound, match="has no image 'a'"):
            other.image("a")
    assert cage.images() == built
    assert (cage.delete_image("b+1"), cage.delete_image("b+1")) == (True, False)
    assert cage.images() == built[::2]


def test_a_failed_build_raises_with_the_end_of_its_log(cage, builder, behind):
    building = behind(cage.build_image, "app", dockerfile="FROM base")
    claim = builder.begin()
    builder.finish(claim, "failed", b"early\n" + b"x\n" * 99 + b"\x1b[2Jboom\n", error="line 2")
    with pytest.raises(BuildError, match=f"build {claim.job.id} ended failed: line 2") as caught:
        building.result(WAIT)
    error = caught.value
    assert (error.job_id, error.status) == (claim.job.id, "failed")
    assert error.log == "x\n" * 29 + "\x1b[2Jboom"
    assert error.__notes__[0].endswith("x\n?[2Jboom")


@pytest.mark.parametrize("on_log", [None, print])
def test_a_build_goes_on_past_the_wait(cage, builder, on_log):
    with pytest.raises(WaitTimeout) as caught:
        cage.build_image("app", source="base", wait=0.05, on_log=on_log)
    assert builder.take().job.id == caught.value.job_id


def test_a_caller_who_leaves_cancels_the_build(cage, builder, behind):
    building = behind(cage.build_image, "app", source="base", on_log=lambda _: 1 / 0)
    (claim := builder.begin()).log(entry("stdout", b"step 1\n"))
    with pytest.raises(ZeroDivisionError):
        building.result(WAIT)
    until(lambda: builder.beat(claim) == {claim.token: "cancelled"}, "the cancel")


def test_the_async_client_does_the_same(door, builder, behind):
    async def main():
        async def hear(chunk):
            seen.append(chunk.data)

        async with AsyncClient(**door.way()) as cage:
            image = await cage.build_image("app", source="base", on_log=hear, wait=WAIT)
            assert (await cage.images(), await cage.image("app")) == ([image], image)
            assert await cage.delete_image("app")
            job = await cage.submit_build("app", dockerfile="FROM base", key="once")
            assert (await cage.submit_build("app", dockerfile="FROM base", key="once")).id == job.id

    seen = []
    behind(lambda: builder.succeed(builder.begin(), stdout=b"done\n"))
    asyncio.run(main())
    assert seen == [b"done\n"]


def test_what_cannot_be_built_is_refused_before_anything_is_queued(cage, ledger, tmp_path):
    plain = {"name": "app", "dockerfile": "FROM base"}
    for given, refusal in [
        (plain | {"name": "base"}, "name: 'base' is always the operator's"),
        (plain | {"name": "a/b"}, "name: 'a/b' is not a valid name"),
        ({"name": "app"}, "either a Dockerfile or a source"),
        (plain | {"source": "base"}, "either a Dockerfile or a source"),
        ({"name": "app", "source": "base\nRUN id"}, "source: .* is not an image's reference"),
        ({"name": "app", "source": "registry.example/app:1"}, "registry.example"),
        ({"name": "app", "source": "base", "context": tmp_path}, "leave context out"),
        ({"name": "app", "context": tmp_path / "none"}, "context: .* is not a folder"),
        ({"name": "app", "context": tmp_path}, "Dockerfile"),
        (plain | {"dockerfile": "Dockerfile.dev"}, r"for a file, give Path\("),
        (plain | {"dockerfile": Path(tmp_path, "none")}, "none"),
        (plain | {"dockerfile": "FROM base\nFETCH x"}, "line 2"),
        (plain | {"build_args": {"A": "\0"}}, "build_args: holds a NUL"),
        (plain | {"build_args": {"A=B": ""}}, "build_args"),
        (plain | {"user": "app"}, "'user' is not an option of a build"),
        (plain | {"timeout": -1}, "timeout: "),
        (plain | {"profile": "none"}, "no profile 'none'"),
    ]:
        with pytest.raises(InvalidAction, match=refusal):
            cage.submit_build(**given)
    assert not ledger.admin.page().items
