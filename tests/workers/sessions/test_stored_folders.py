"""Whole folders on a fleet that has a store, and at a risk that allows root."""

import gzip
import io
import tarfile
import tracemalloc

import httpx2
import pytest

from goldcage import InvalidAction
from tests.support.doors import TRANSPORTS
from tests.support.trees import archive, described, make_tree
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import RISKS, ran, rigged, shell


@pytest.fixture(scope="module", params=TRANSPORTS)
def stored(request, tmp_path_factory):
    """A fleet with a store, at a risk that allows root."""
    folder = tmp_path_factory.mktemp("folders")
    (folder / "store").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOLDCAGE_STORE", str(folder / "store"))
        with rigged(RISKS[-1], folder, transport=request.param) as rig:
            rig.worker({"GOLDCAGE_STORE": folder / "store"})
            yield rig


def test_each_file_call_can_be_another_users_and_from_another_folder(stored, tmp_path):
    root = {"user": "root", "cwd": "/app"}
    with stored.session() as session:
        session.upload(make_tree(tmp_path / "in"), ".", **root)
        session.write("note", "text", user=0, cwd="/app")
        assert ran(session, shell("stat -c %U /app/note /app/src")).stdout == b"root\nroot\n"
        with pytest.raises(PermissionError):
            session.read(".env", cwd="/app")
        assert session.read(".env", **root) == b"A=1\r\n"
        assert [each.name for each in session.list(".git", **root)] == ["refs"]
        assert session.download("/app", tmp_path / "some").keys() == {".env", ".git", "src/é 1.bin"}
        assert session.download(".", tmp_path / "all", **root) == {}
        with pytest.raises(InvalidAction, match="nobody-here"):
            session.upload(tmp_path / "in", "x", user="nobody-here")
        assert session.read("/app/note") == b"text"


def test_with_a_store_a_large_folder_is_streamed(stored, tmp_path):
    (tmp_path / "in").mkdir()
    with open(tmp_path / "in/large", "wb") as file:
        file.seek(70 << 20)
        file.write(b"end")
    with stored.session() as session:
        tracemalloc.start()
        try:
            session.upload(tmp_path / "in", "in")
            session.download("in", tmp_path / "out")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 40 << 20
    assert described(tmp_path / "out") == described(tmp_path / "in")


def test_any_http_client_can_send_and_fetch_a_tar(stored):
    served = stored.door.served
    headers = {"Authorization": f"Bearer {served.key()}"}
    sent = archive(("src/é" * 30, tarfile.REGTYPE, b"text"), top=False, form=tarfile.PAX_FORMAT)
    with (
        stored.session() as session,
        httpx2.Client(headers=headers, timeout=WAIT, trust_env=False) as http,
    ):
        url = f"{served.url}/v1/sessions/{session.id}/archive?path=app&wait={WAIT}"
        assert http.put(url, content=gzip.compress(sent)).status_code == 204
        refused = http.put(url, content=b"no archive")
        assert (refused.status_code, "not a whole tar" in refused.text) == (409, True)
        ran(session, shell("mkdir -m 0 app/shut"))
        got = http.get(url)
        place = served.url + got.headers["Content-Location"]
        until(lambda: not http.get(place).json()["files"], "the archive to be dropped")
        job = http.get(place).json()
    assert (got.headers["Goldcage-Left-Out"], list(job["file_errors"])) == ("1", ["shut"])
    with tarfile.open(fileobj=io.BytesIO(got.content)) as tar:
        assert tar.extractfile("./" + "src/é" * 30).read() == b"text"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_tree_of_50_000_files_makes_both_round_trips(stored, tmp_path):
    for folder in range(500):
        (tmp_path / f"in/{folder}").mkdir(parents=True)
        for name in range(100):
            (tmp_path / f"in/{folder}/{name}").write_text(f"{folder} {name}\n" * 100)
    given = described(tmp_path / "in")
    with stored.session() as session:
        session.upload(tmp_path / "in", "tree")
        assert session.download("tree", tmp_path / "out") == {}
    assert described(tmp_path / "out") == given
    job = shell("true", files={"tree": tmp_path / "in"}, output_folders=["tree"], **stored.terms)
    assert stored.cage.run(job, 10 * WAIT).files.save_folder("tree", tmp_path / "job") == {}
    assert described(tmp_path / "job") == given
