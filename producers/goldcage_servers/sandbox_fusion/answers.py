"""Jobs' results in SandboxFusion's words. These read files, so they block."""

import base64
import json
import posixpath
from collections.abc import Sequence
from typing import Any

from goldcage import Result, Status
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.sandbox_fusion.programs import BINARY, overslept

_KILLED = 137


def without_verdict(message: str) -> bytes:
    return _answer("SandboxError", message)


def verdict(compiled: Result | None, ran: Result | None, fetch: Sequence[str], most: int) -> bytes:
    """Words how the code fared. If that needs more than `most` bytes, it is no verdict."""
    last = ran or compiled
    assert last
    mend = "the gateway's [run_code] max_output and the profile bound it"
    if lacks_output(last):
        size = len(last.stdout) + last.cuts["stdout"].size
        return without_verdict(f"its stdout of {size:,} bytes is too long to return; {mend}")
    files = {}
    for name in fetch:
        if (path := posixpath.normpath(name)) in last.files:
            content = _read(last, path, most)
            if (most := most - len(content)) < 0:
                return without_verdict(f"its fetch_files are too large to return; {mend}")
            files[name] = base64.b64encode(content).decode()
    notes = [
        f"{cut.size:,} bytes of {name} were cut from its middle" for name, cut in last.cuts.items()
    ]
    if last.status == Status.OUT_OF_MEMORY:
        notes.append("it ran out of memory")
    if ran:
        notes += [f"{name} was not fetched: {why}" for name, why in ran.file_errors.items()]
    status = "Success" if last.status == Status.SUCCEEDED else "Failed"
    results = {"compile_result": _command(compiled), "run_result": _command(ran)}
    return _answer(status, "; ".join(notes), files=files, **results)


def lacks_output(result: Result) -> bool:
    """Says whether a program might be right, and yet be found wrong from what is left."""
    return result.status == Status.SUCCEEDED and "stdout" in result.cuts


def binary(compiled: Result) -> bytes:
    """Reads what the compiler made."""
    content = _read(compiled, BINARY, MAX_FILE_BYTES) if BINARY in compiled.files else b""
    if not 0 < len(content) <= MAX_FILE_BYTES:
        why = compiled.file_errors.get(BINARY, "it is over 64 MiB")
        raise Problem(413, f"the compiled program cannot be run: {why}")
    return content


def _read(result: Result, name: str, most: int) -> bytes:
    """Reads a file, to one byte past `most`."""
    with result.files.open(name) as file:
        return file.read(most + 1)


def _command(result: Result | None) -> dict[str, Any] | None:
    if not result:
        return None
    late = result.status == Status.TIMED_OUT or overslept(result)
    code = _KILLED if result.status == Status.OUT_OF_MEMORY else result.exit_code
    return {
        "status": "TimeLimitExceeded" if late else "Finished",
        "execution_time": result.timings.run,
        "return_code": None if late else code,
        "stdout": result.stdout_text,
        "stderr": result.stderr_text,
    }


def _answer(status: str, message: str, **found: object) -> bytes:
    unset = dict.fromkeys(("compile_result", "run_result", "executor_pod_name"))
    return json.dumps({"status": status, "message": message, **unset, "files": {}} | found).encode()
