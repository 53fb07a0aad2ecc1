"""`goldcage image`, whatever the image was built from."""

import pytest
import wasmtime

from goldcage import Action
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.tool_lists import narrow
from tests.support.waiting import WAIT, until
from tests.workers.images import built


@pytest.fixture
def module(cli):
    (cli.folder / "empty.wasm").write_bytes(wasmtime.wat2wasm('(module (func (export "_start")))'))
    return "empty.wasm"


def test_an_image_is_listed_inspected_and_removed(cli, module):
    (cli.folder / "data/lib").mkdir(parents=True)
    (cli.folder / "data/lib/words").write_text("x" * 1000)
    made = cli.json("image", "build", "empty", "--wasm", module, "--with", "data", "--env", "A=b=c")
    assert (made["kind"], made["origin"]["source"]) == ("wasm", module)
    assert made in cli.json("image", "list")
    row = cli("image", "list").stdout.decode().splitlines()[-1].split()
    assert row[:3] == ["empty", "wasm", made["digest"][:12]]
    details = cli.json("image", "inspect", "empty")
    assert details["env"]["A"] == "b=c"
    assert details["bytes"] > 1000
    assert made["digest"].encode() in cli("image", "inspect", "empty").stdout

    assert cli.json("image", "remove", "empty") == {"deleted": [made["digest"]], "in_use": []}
    assert cli.store.names() == ["base"]


def test_a_fleet_hears_of_a_new_image_and_its_absence_stops_no_build(cli, module, ledger, fleet):
    cli("image", "build", "told", "--wasm", module, env={"GOLDCAGE_REDIS_URL": fleet.url})
    assert "told" in ledger.admin.images()
    absent = {"GOLDCAGE_REDIS_URL": f"unix://{cli.folder}/absent"}
    done = cli("image", "build", "untold", "--wasm", module, env=absent)
    assert b"the fleet was not told" in done.stderr


def test_removing_an_image_leaves_a_running_action_its_files(cli, tmp_path, fleet, cage):
    store = ImageStore(other := tmp_path / "other")
    small = narrow(store, built.adopt(other, built.base()), ["bash", "sleep"])
    rootfs, digest = built.adopt(cli.home, small, "small").rootfs, small.digest
    fleet.start_worker(warm=0, env={"GOLDCAGE_HOME": cli.home})
    script = "while sleep 0.1; do echo awake; done"
    job = cage.submit(Action.shell(script, image="small", timeout=WAIT))
    output = job.logs(follow=True)
    next(output)

    assert cli.json("image", "remove", "small") == {"deleted": [], "in_use": [digest]}
    assert (rootfs / "usr/bin/sleep").exists()
    assert job.state() == "running"
    job.cancel()
    until(lambda: digest in cli.json("image", "prune")["deleted"], "the worker to let go")
    assert not rootfs.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "fault"),
    [
        ("build charts.toml", 2, "name and one of FILE"),
        ("build a a.toml --nix a.nix", 2, "one of FILE"),
        ("build a a.toml --with data", 2, "need --wasm"),
        ("build ../a a.toml", 1, "cannot name an image"),
        ("build a absent.toml", 1, "cannot read absent.toml"),
        ("build a --dockerfile absent", 1, "absent is not a file"),
        ("remove base", 1, "sandboxes need the base image"),
        ("remove bsae", 1, "did you mean 'base'"),
    ],
)
def test_a_slip_is_one_line(cli, arguments, code, fault):
    assert fault in cli.refusal("image", *arguments.split(), code=code)
