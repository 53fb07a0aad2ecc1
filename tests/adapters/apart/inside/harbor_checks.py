"""What Harbor's agents need of an environment, and its oracle does not try."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock
from uuid import uuid4

import pytest
from harbor.environments.base import SandboxBuildFailedError
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.error_policy import ErrorPolicy, policy_for
from harbor.models.trial.paths import TrialPaths

from goldcage import Action, AsyncClient, GoldcageError, InvalidAction, JobNotFound, Unavailable
from goldcage.harbor import GoldcageEnvironment
from goldcage.harbor.blame import RuntimeRequestError
from goldcage.harbor.entrypoint import entrypoint
from goldcage.harbor.images import Origin

pytestmark = pytest.mark.anyio

DOCKERFILE = """
FROM base
ENV FROM_IMAGE=image FROM_TASK=image
WORKDIR /app
USER sandbox
ENTRYPOINT ["bash", "-c", "mkfifo /tmp/entered; echo $0 $PWD $FROM_TASK >/tmp/entered", "hi"]
"""
TINY = "FROM scratch\nCOPY Dockerfile ."
SMALL = {"memory_mb": 256, "storage_mb": 512}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


def environment(folder, dockerfile=None, task=SMALL, **options):
    if dockerfile:
        (folder / "Dockerfile").write_text(dockerfile)
    config = EnvironmentConfig(**task)
    return GoldcageEnvironment(folder, "task", "trial", TrialPaths(folder), config, **options)


@asynccontextmanager
async def running(made, force_build=False):
    try:
        await made.start(force_build)
        yield made
    finally:
        await made.stop(delete=True)


@pytest.fixture(scope="module")
async def box(tmp_path_factory):
    task = SMALL | {"cpus": 1.5, "env": {"FROM_TASK": "task"}, "workdir": "/tmp"}
    async with running(environment(tmp_path_factory.mktemp("box"), DOCKERFILE, task)) as made:
        yield made


async def said(box, command, **options):
    done = await box.exec(command, **{"timeout_sec": 120, **options})
    assert done.return_code == 0, done
    return done.stdout.strip()


async def test_users_folders_variables_and_limits_are_the_tasks(box, caplog):
    show = "echo $(whoami) $PWD $FROM_IMAGE $FROM_TASK"
    assert await said(box, show) == "sandbox /tmp image task"
    given = {"cwd": "/etc", "env": {"FROM_TASK": "call"}, "user": 0}
    with box.with_default_user("nobody"):
        assert await said(box, show, **given) == "root /etc image call"
        assert await said(box, "whoami") == "nobody"
    assert (await box.exec("true", user="nobdy")).return_code == 126
    assert "nobdy" in caplog.text
    info = await box.session.info()
    assert (info.memory_mb, info.cpus, info.disk_mb) == (256, 1.5, 512)


async def test_the_entrypoint_runs(box):
    read = "until [ -p entered ]; do sleep 0.1; done; cat entered"
    assert await said(box, read) == "hi /app task"


async def test_an_entrypoint_whose_job_has_expired_spoils_nothing(box, monkeypatch):
    monkeypatch.setattr(box._entrypoint, "state", AsyncMock(side_effect=JobNotFound("gone")))
    assert await said(box, "echo unspoiled") == "unspoiled"


async def test_a_failure_is_a_result_and_a_timeout_an_error(box):
    with box.scoped_output_callback(told := AsyncMock()):
        done = await box.exec("cat; echo out; echo err >&2; exit 3")
    assert (done.return_code, done.stdout, done.stderr) == (3, "out\n", "err\n")
    assert [each.args for each in told.call_args_list] == [("out\n", "stdout"), ("err\n", "stderr")]
    with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
        await box.exec("sleep 600", timeout_sec=1)


async def test_large_output_is_whole(box):
    assert len(await said(box, "head -c 5000000 /dev/zero")) == 5_000_000


async def test_commands_run_side_by_side_even_with_no_room_for_large_output(box):
    greedy = Action.command(["sleep", "600"], max_output=64 << 20)
    others = [await box.session.start(greedy) for _ in range(2)]
    await said(box, "mkfifo pipe")
    assert await asyncio.gather(said(box, "cat pipe"), said(box, "echo met >pipe")) == ["met", ""]
    for other in others:
        await other.cancel()


async def test_files_go_in_and_out_as_root_with_their_modes(box, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho ran")
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "link").symlink_to("tool")
    await box.upload_file(str(tmp_path / "link"), "/opt/new/tool")
    assert await said(box, "/opt/new/tool") == "ran"
    await said(box, "ln -s /opt/new /opt/link; ln -s tool /opt/new/same", user="root")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/tool").write_text("earlier")
    await box.download_dir("/opt/link", tmp_path / "out")
    await box.download_file("/opt/new/same", tmp_path / "deep/er/tool")
    await box.download_file("/etc/shadow", tmp_path / "shadow")
    for path in ("out/tool", "deep/er/tool"):
        assert (tmp_path / path).read_text().endswith("ran")
    with pytest.raises(FileNotFoundError):
        await box.download_file("/absent", tmp_path / "absent")
    assert await said(box, "echo unspoiled") == "unspoiled"


async def test_an_outage_spoils_the_whole_trial_even_if_it_is_swallowed(box, tmp_path, monkeypatch):
    verifier = environment(tmp_path, "FROM base")
    monkeypatch.setattr(box, "context_id", uuid4())
    verifier.context_id = box.context_id
    monkeypatch.setattr(box.session, "download", AsyncMock(side_effect=Unavailable("away")))
    for call in (box.download_dir("/logs", tmp_path), box.exec("true"), verifier.exec("true")):
        with pytest.raises(GoldcageError, match="away") as raised:
            await call
        assert policy_for(raised.typename) == ErrorPolicy(
            should_retry=True, should_grade=False, has_valid_reward=False
        )


async def test_a_profiles_timeout_that_cuts_a_task_short_spoils_the_trial(tmp_path):
    options = {"task": {"docker_image": "base"}, "profile": "hasty", "build_profile": "tight"}
    async with running(environment(tmp_path, **options)) as made:
        with pytest.raises(RuntimeRequestError, match=r"a command .* max_timeout"):
            await made.exec("sleep 600")
    served = "FROM base\nENTRYPOINT sleep 600"
    async with running(environment(tmp_path, served, **options)) as made:
        await made._entrypoint.result()
        with pytest.raises(RuntimeRequestError, match=r"ENTRYPOINT .* max_timeout"):
            await made.exec("true")


async def test_a_prebuilt_image_gets_the_tasks_files_and_a_profiles_ceilings(tmp_path):
    (tmp_path / "note").write_text("loose")
    task = {"docker_image": "base", "workdir": "/task"}
    made = environment(tmp_path, task=task, profile="tight")
    await made.start(force_build=False)
    session_id = made.session.id
    assert await said(made, "whoami; cat /task/note", timeout_sec=None) == "root\nloose"
    await made.stop(delete=False)
    async with AsyncClient() as cage, cage.attach(session_id) as kept:
        info = await kept.info()
        assert (info.state, info.memory_mb, info.disk_mb) == ("open", 300, 600)
        await kept.close()
    with pytest.raises(InvalidAction, match="memory_mb"):
        async with running(environment(tmp_path, task=task | {"memory_mb": 301}, profile="tight")):
            pass


async def test_a_forced_build_is_made_once_and_an_edit_under_one_is_not_kept(tmp_path, monkeypatch):
    build, caches, edit = AsyncClient.build_image, [], False

    async def noting(*arguments, **options):
        caches.append(options["cache"])
        if edit:
            (tmp_path / "late").touch()
        return await build(*arguments, **options)

    monkeypatch.setattr(AsyncClient, "build_image", noting)
    monkeypatch.setattr(GoldcageEnvironment, "_open", AsyncMock(side_effect=EOFError))
    for force in (False, False, True, True):
        with pytest.raises(EOFError):
            async with running(environment(tmp_path, TINY, tenant="forcing"), force):
                pass
    assert caches == [True, False]
    edit = True
    with pytest.raises(SandboxBuildFailedError, match="edited"):
        async with running(environment(tmp_path, TINY, tenant="editing")):
            pass
    async with AsyncClient(tenant="editing") as cage:
        assert await cage.images() == []


async def test_a_failed_build_is_harbors_error(tmp_path):
    with pytest.raises(SandboxBuildFailedError, match="absent"):
        async with running(environment(tmp_path, "FROM scratch\nCOPY absent .")):
            pass


def test_every_edit_changes_an_images_name_and_a_copy_does_not(tmp_path):
    (folder := tmp_path / "task").mkdir()
    (outside := tmp_path / "Dockerfile").write_text("FROM base")
    (folder / "Dockerfile").symlink_to(outside)
    origin, names = Origin(folder, None, None, "default"), []
    for edit in (
        lambda: (folder / "file").write_text("a"),
        lambda: (folder / "file").write_text("b"),
        lambda: (folder / "file").chmod(0o755),
        lambda: (folder / "empty").mkdir(),
        lambda: (folder / "link").symlink_to("file"),
        lambda: outside.write_text("FROM other"),
    ):
        edit()
        names.append(origin.name())
    names += [Origin(folder, *rest, "default").name() for rest in (("a", None), (None, "a"))]
    assert len(set(names)) == len(names)
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    assert Origin(copy, None, None, "default").name() == origin.name()


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ('FROM base AS a\nENTRYPOINT ["x"]\nFROM A', ["x", "sh", "-c", "sleep infinity"]),
        ('FROM base AS a\nENTRYPOINT ["x"]\nFROM base', []),
        ('FROM base\nENTRYPOINT ["x"]\nENTRYPOINT []', []),
        ("FROM base\nENTRYPOINT x y", ["/bin/sh", "-c", "x y"]),
        ('FROM base\nSHELL ["bash", "-c"]\nENTRYPOINT x y', ["bash", "-c", "x y"]),
    ],
)
def test_an_entrypoint_is_read_as_docker_reads_it(tmp_path, text, command):
    (tmp_path / "Dockerfile").write_text(text)
    assert entrypoint(tmp_path / "Dockerfile") == command


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"task": {"gpus": 1}}, "GPU"),
        ({"task": {"os": "windows"}}, "Windows"),
        (
            {
                "network_policy": NetworkPolicy(
                    network_mode="allowlist", allowed_hosts=["a.example"]
                )
            },
            "allowlist",
        ),
        ({"phase_network_policies": [NetworkPolicy(network_mode="no-network")]}, "cannot change"),
        ({"mounts": [{"type": "bind", "source": "/a", "target": "/a"}]}, "mounts"),
        ({"memory_enforcement_policy": "guarantee"}, "memory resource requests"),
        ({"profil": "packages"}, "Unknown option 'profil'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, given, words):
    with pytest.raises((RuntimeError, ValueError), match=words):
        environment(tmp_path, "FROM base", **given)


def test_a_missing_fleet_ends_the_run_before_any_trial(monkeypatch, tmp_path):
    monkeypatch.delenv("GOLDCAGE_REDIS_URL")
    monkeypatch.setenv("GOLDCAGE_HOME", str(tmp_path))
    with pytest.raises(SystemExit, match="Goldcage: "):
        GoldcageEnvironment.preflight({})
