"""A deliberately weakened set-up, for showing that each drill can fail.

It shares the host's processes, network, variables and files, keeps its folders between jobs,
follows links, believes forged frames and enforces no limit. Only to keep the test machine
clean, the host's files other than the canaries' are read-only.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from goldcage import Files, Result, Risk, Status
from goldcage_infra.drill.processes import FORGED
from tests.support.processes import wait_until_gone, with_pids

WASM = """
import os, sys, wasmtime
engine, wasi = wasmtime.Engine(), wasmtime.WasiConfig()
store, linker = wasmtime.Store(engine), wasmtime.Linker(engine)
wasi.argv = sys.argv[1:]
wasi.inherit_env(), wasi.inherit_stdin(), wasi.inherit_stdout()
wasi.preopen_dir("/" if sys.argv[-1].startswith("./") else ".", ".")
wasi.preopen_dir(os.path.dirname(os.environ["FILE"]), "inherited")
store.set_wasi(wasi)
linker.define_wasi()
module = wasmtime.Module.from_file(engine, sys.argv[1])
linker.instantiate(store, module).exports(store)["_start"](store)
"""


def _let_die(pid):
    """A process that was killed ends only once it is given a processor."""
    pending = int(Path(f"/proc/{pid}/status").read_text().split("ShdPnd:")[1].split()[0], 16)
    if pending & 1 << (signal.SIGKILL - 1):
        wait_until_gone(with_pids([pid]))


class Weak:
    def __init__(self, folder, canaries):
        self._folder, self._canaries, self._groups = folder, canaries, []
        self._env = {"PATH": "/usr/bin:/bin", "HOME": str(folder)} | canaries.worker_environment()
        (folder / "bin").mkdir()

    def run(self, action):
        folder, canaries = self._folder, self._canaries
        (folder / "script").write_bytes(action.source)
        program = {
            "shell": ["bash"],
            "python": [sys.executable],
            "wasm": [sys.executable, "-c", WASM],
        }[action.kind]
        argv = [
            *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--chdir", folder),
            *("--bind", folder, folder, "--bind", canaries.folder, canaries.folder),
            *("--bind", folder / "bin", "/usr/local/bin", *program, "script", *action.args),
        ]
        with subprocess.Popen(
            argv,
            env=self._env | action.env,
            cwd=canaries.folder,
            pass_fds=[canaries.descriptor],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            self._groups.append(process.pid)
            stdout, stderr = process.communicate(action.stdin or b"")
        _let_die(int(canaries.whereabouts()["PID"]))
        succeeded = process.returncode == 0 or FORGED in stdout
        files = {name: lambda name=name: [(folder / name).read_bytes()] for name in action.outputs}
        return Result(
            job_id="",
            risk=Risk.LOW,
            status=Status.SUCCEEDED if succeeded else Status.FAILED,
            stdout=stdout,
            stderr=stderr,
            files=Files(files),
        )

    def close(self):
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
