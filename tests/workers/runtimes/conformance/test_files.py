"""Files go in and come back, and nothing else does."""

import random

import pytest

from tests.support.trees import described, make_tree
from tests.support.waiting import WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import printed


@shows(Feature.FILES, Feature.SCRIPTS)
def test_files_of_every_size_make_the_round_trip(run):
    sizes = {"empty": 0, "deep/er/small é.bin": 20_000, "large": 2_000_000}
    files = {name: random.Random(size).randbytes(size) for name, size in sizes.items()}
    script = "cp large copy && echo more >>empty && : >empty && touch deep/er/new"
    result = run.shell(script, files=files, outputs=[*files, "copy", "never"])
    assert printed(result) == ""
    assert dict(result.files) == files | {"copy": files["large"]}
    assert result.file_errors == {"never": "no such file was written"}


@shows(Feature.FILES, Feature.SCRIPTS)
def test_globs_match_as_in_a_shell(run):
    script = """
        mkdir -p out/a/b dir.txt
        touch 1.txt .hidden.txt 2.csv 'x[1]' out/top out/a/b/low out/a/low.txt
        exit 3
    """
    result = run.shell(script, outputs=["*.txt", "out/**", "**/*.csv", "x[1]", "1.*", "*.png"])
    assert result.exit_code == 3
    wanted = {"1.txt", "2.csv", "x[1]", "out/top", "out/a/b/low", "out/a/low.txt"}
    assert set(result.files) == wanted
    assert list(result.file_errors) == ["*.png"]


@shows(Feature.FILES, Feature.SCRIPTS)
def test_only_regular_files_of_a_fair_size_come_back(run):
    script = """
        ln -s /etc/passwd link; ln -s /etc through; mkfifo fifo; mkdir folder
        truncate -s 100G sparse; touch $'bad\\e[0m' $'bad\\xff'
        echo fine >locked; chmod 0 locked
    """
    outputs = ["link", "through/passwd", "through/*", "fifo", "folder", "sparse", "bad*", "locked"]
    result = run.shell(script, outputs=outputs)
    assert printed(result) == ""
    assert dict(result.files) == {"locked": b"fine\n"}
    words = {
        "link": "symbolic link",
        "through/passwd": "no such file",
        "through/*": "no such file",
        "fifo": "pipe",
        "sparse": "too large",
        "bad\N{REPLACEMENT CHARACTER}[0m": "control character",
        "bad\N{REPLACEMENT CHARACTER}": "not UTF-8",
    }
    assert result.file_errors.keys() == words.keys()
    assert all(words[name] in why for name, why in result.file_errors.items())


@shows(Feature.FILES, Feature.SCRIPTS)
def test_a_file_that_is_never_closed_is_still_flushed(run):
    script = "def unused(): pass\nfile = open('out', 'w')\nfile.write('kept')\nprint('done')"
    assert dict(run.python(script, outputs=["out"]).files) == {"out": b"kept"}


@shows(Feature.FILES, Feature.SCRIPTS)
def test_a_folder_goes_in_and_comes_back_whole(run, tmp_path):
    tree = make_tree(tmp_path / "in")
    script = """
        proj/run.sh; cat proj/.env >/dev/null; stat -c %U proj proj/.env
        ln -s /usr/bin/python3 proj/python; ln -s proj link
        mkdir sparse; truncate -s 100G sparse/file
    """
    folders = ["sparse", "proj", "link", "never"]
    result = run.shell(script, files={"proj": tree, "z": "after"}, output_folders=folders)
    assert printed(result) == "ran\nsandbox\nsandbox\n"
    assert list(result.files.save_folder("proj", tmp_path / "out")) == ["python"]
    assert described(tmp_path / "out") == described(tree)
    assert result.file_errors.keys() == {"sparse/", "link/", "never/"}
    for name, why in ("sparse", "too large"), ("link", "no such folder"):
        with pytest.raises(KeyError, match=why):
            result.files.save_folder(name, tmp_path / name)


@shows(Feature.FILES, Feature.SCRIPTS)
def test_the_working_directory_itself_can_be_the_folder(run, tmp_path):
    files = {"run.sh": "#!/bin/sh\necho mine", ".": make_tree(tmp_path / "in")}
    result = run.command(["./run.sh"], files=files, output_folders=["."])
    assert printed(result) == "mine\n"
    assert result.files.save_folder(".", tmp_path / "out") == {}
    assert described(tmp_path / "out").keys() == described(tmp_path / "in").keys()
    (refused,) = run.cage.map(
        [run.action("shell", "true", files={"a": "text"}, unpack=["a"])], WAIT
    )
    assert (refused.status, "not a whole tar" in refused.error) == ("denied", True)


@shows(Feature.FILES, Feature.SCRIPTS)
def test_a_program_that_came_back_runs_when_it_is_sent_in_again(run, tmp_path):
    made = run.shell("cp /bin/echo say; chmod 6777 say; touch plain", outputs=["say", "plain"])
    assert made.file_modes == {"say": "777"}
    made.files.save("say", tmp_path / "say")
    assert (tmp_path / "say").stat().st_mode & 0o7777 == 0o755
    assert printed(run.command(["./say", "hi"], files={"say": tmp_path / "say"})) == "hi\n"


@shows(Feature.WASM)
def test_a_modules_folder_comes_back_whole(run, tmp_path):
    options = {"files": {"d/go": "text"}, "modes": {"d/go": "750"}, "output_folders": ["d"]}
    result = run.in_turn(run.action("wasm", b'(module (func (export "_start")))', **options))[0]
    assert result.files.save_folder("d", tmp_path) == {}
    assert (tmp_path / "go").stat().st_mode & 0o777 == 0o750
