"""What a save does about commands that end while it is under way."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

from goldcage_workers.snapshots.saving import Saver
from tests.workers.saved_files import Saved


def test_the_layers_of_a_leaving_session_have_the_files_of_a_process_that_has_ended(
    gvisor, tmp_path
):
    with Saved(gvisor, tmp_path) as session:
        process = session.start("shell", "echo on; read -r; echo made >out").hears("on")
        lines = [b"\n"]

        def export(folder):
            session.chain = session.files.export(folder)
            if lines:
                process.write(lines.pop())
                assert process.result().status == "succeeded"
            return session.chain

        parts = {"stepper": session.stepper, "files": SimpleNamespace(export=export)}
        of = SimpleNamespace(**parts, env={}, proxy=None, parent=None)
        saver = Saver(of, gvisor, Mock(staging=lambda: nullcontext(tmp_path)))
        saver.save(lambda: (Mock(), {}), None, hidden=True, leaving=True, no_memory="a test")
        assert [*(tmp_path / "layers").iterdir()] == [tmp_path / session.chain[-1]]
        with session.copy() as copy:
            assert copy.read("out") == b"made\n"
