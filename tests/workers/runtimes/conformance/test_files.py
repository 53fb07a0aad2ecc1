"""Files go in and come back, and nothing else does."""

import random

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
