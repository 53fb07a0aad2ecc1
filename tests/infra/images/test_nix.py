"""Images from Nix: the real program, with a store of the test's own and a stand-in for nixpkgs."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from goldcage import Action
from goldcage_workers.images.tool_lists import narrow
from tests.support.waiting import WAIT
from tests.workers.images import built

TOOLS = built.EXAMPLES / "tools.nix"
NIXPKGS = Path(__file__).with_name("nixpkgs")


@pytest.fixture(scope="module")
def nix(cli):
    """Runs one of Nix's commands, and gives the paths that it prints."""
    built.CACHE.mkdir(parents=True, exist_ok=True)
    # Not under /tmp, which a sandbox would hide whatever its image held.
    with tempfile.TemporaryDirectory(dir=built.CACHE, prefix="nix-") as folder:
        os.chmod(folder, 0o755)
        for part in ("store", "state", "log", "conf"):
            cli.env[f"NIX_{part.upper()}_DIR"] = f"{folder}/{part}"
        Path(folder, "registry.json").write_text('{"version": 2, "flakes": []}')
        cli.env |= {
            "HOME": folder,
            "NIX_REMOTE": "local",
            "NIX_PATH": f"nixpkgs={NIXPKGS}",
            "NIX_CONFIG": "substituters =\nbuild-users-group =\nsandbox = false\n"
            f"flake-registry = {folder}/registry.json",
        }
        yield lambda *argv: subprocess.check_output(
            argv, env=cli.env, cwd=cli.folder, text=True
        ).split()


@pytest.fixture(scope="module")
def agent(cli, nix):
    cli("image", "build", "agent", "--nix", f"{TOOLS}#agent")
    return cli.store.get("agent")


def test_the_image_is_exactly_the_closure(nix, agent):
    (path,) = nix("nix-build", "--no-out-link", TOOLS, "-A", "agent")
    closure, store = nix("nix-store", "-qR", path), os.path.dirname(path)
    assert len(closure) == 3
    assert {f"{store}/{name}" for name in os.listdir(f"{agent.rootfs}{store}")} == set(closure)
    assert os.listdir(f"{agent.rootfs}{os.path.dirname(store)}") == ["store"]
    assert dict(agent.env)["PATH"] == f"{path}/bin"
    assert not (agent.rootfs / "usr").exists()


@pytest.mark.parametrize(("risk", "runtime"), [("low", "bubblewrap"), ("medium", "gvisor")])
def test_in_the_jail_the_developers_tools_cannot_be_read(
    cli, nix, agent, policy, fleet, cage, risk, runtime
):
    (shell,) = nix("nix-build", "--no-out-link", TOOLS, "-A", "developer")
    granted, withheld = (Path(shell, "bin", name).resolve() for name in ("jq", "git"))
    assert withheld.read_text() == "git only\n"

    fleet.start_worker(risk, runtime=runtime, warm=0, env={"GOLDCAGE_HOME": cli.home})
    argv = ["grep", "-h", "only", str(granted), str(withheld)]
    result = cage.run(Action.command(argv, profile="nix-jail", risk=risk), wait=WAIT)
    assert (result.runtime, result.stdout) == (runtime, b"jq only\n"), result.error
    assert f"{withheld}: No such file" in result.stderr_text


def test_a_tool_list_cuts_a_closure_down_further(cli, agent):
    image = narrow(cli.store, agent, ["grep"])
    folder = dict(image.env)["PATH"]
    assert os.listdir(f"{image.rootfs}{folder}") == ["grep"]
    argv = ["unshare", f"--root={image.rootfs}", f"{folder}/grep", "b"]
    assert subprocess.check_output(argv, input=b"a\nb\n") == b"b\n"


def test_a_store_path_a_link_to_one_and_a_flake_give_the_same_image(cli, nix, agent):
    (path,) = nix("nix-build", TOOLS, "-A", "agent")
    (system,) = nix("nix-instantiate", "--eval", "-E", "builtins.currentSystem")
    (flake := cli.folder / "flake").mkdir()
    shutil.copy(TOOLS, flake)
    stand_in = (NIXPKGS / "default.nix").read_text()
    (flake / "pkgs.nix").write_text(stand_in.replace("builtins.currentSystem", system))
    outputs = f"packages.{system} = import ./tools.nix {{ pkgs = import ./pkgs.nix {{ }}; }};"
    (flake / "flake.nix").write_text(f"{{ outputs = _: {{ {outputs} }}; }}")
    for target in (path, "result", "flake#agent"):
        assert cli.json("image", "build", "same", "--nix", target)["digest"] == agent.digest


@pytest.mark.parametrize(
    ("expression", "attribute", "fault"),
    [
        ("{ agent = 1; }", "#agnet", "attribute 'agnet'"),
        ("{ a = ", "", "syntax error"),
        ("{ }", "", "builds nothing"),
        (None, "", "does not exist"),
    ],
)
def test_a_fault_is_one_line(cli, nix, tmp_path, expression, attribute, fault):
    if expression:
        (tmp_path / "bad.nix").write_text(expression)
    done = cli("image", "build", "bad", "--nix", f"{tmp_path}/bad.nix{attribute}", code=1)
    assert fault in done.stderr.decode().splitlines()[-1]
