"""Bytes go in and come out exactly."""

import hashlib
import random

from tests.support.waiting import WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import printed

FIVE_MIB = random.Random(1).randbytes(5 << 20)


@shows(Feature.STREAMS, Feature.SCRIPTS)
def test_text_is_exact_with_no_flag_and_nothing_is_added(run):
    result = run.python("import sys; print('κόσμος', end=''); sys.stderr.write('“so”')")
    assert (result.stdout, result.stderr) == ("κόσμος".encode(), "“so”".encode())
    assert not result.truncated


@shows(Feature.LIVE, Feature.SCRIPTS)
def test_the_live_log_keeps_characters_whole_and_streams_apart(run):
    script = """
        import os, time
        os.write(1, "🙂".encode()[:2])
        time.sleep(0.3)
        os.write(1, "🙂".encode()[2:])
        os.write(2, b"apart")
        raise SystemExit(7)
    """
    job = run.cage.submit(run.action("python", script))
    chunks = list(job.logs(follow=True))
    assert [chunk.text for chunk in chunks if chunk.stream == "stdout"] == ["🙂"]
    assert "".join(chunk.text for chunk in chunks if chunk.stream == "stderr") == "apart"
    assert job.result(wait=WAIT).exit_code == 7


@shows(Feature.OUTPUT_CAP, Feature.SCRIPTS)
def test_output_past_the_cap_keeps_its_head_and_tail(run):
    result = run.shell("cat; head -c 1001 /dev/zero >&2", stdin=FIVE_MIB[:2002], max_output=1001)
    assert (result.exit_code, result.truncated) == (0, True)
    assert result.stdout == FIVE_MIB[:500] + FIVE_MIB[1501:2002]
    assert result.stderr == bytes(1001)


@shows(Feature.STREAMS, Feature.SCRIPTS)
def test_large_input_arrives_whole(run):
    result = run.command(["sha256sum"], stdin=FIVE_MIB)
    assert printed(result).split()[0] == hashlib.sha256(FIVE_MIB).hexdigest()


@shows(Feature.STREAMS, Feature.SCRIPTS)
def test_absent_input_ends_at_once(run):
    script = "import sys; print(repr(sys.stdin.read()), repr(open('/dev/stdin').read()))"
    assert printed(run.python(script)) == "'' ''\n"
