"""What a job needs of Redis: for its input, and for all that it may write."""

from goldcage_core.contract.action import Action
from goldcage_core.contract.displays import FOR_CAPTIONS, MAX_DISPLAY_BYTES
from goldcage_core.contract.operation_jobs import file_operation
from goldcage_core.contract.operations import (
    MAX_WALK_BYTES,
    Download,
    List,
    MakeFolder,
    Move,
    Open,
    Pause,
    Read,
    Remove,
    SaveImage,
    Stat,
    StopInterpreter,
    TakeSnapshot,
    Upload,
    Walk,
    Write,
)
from goldcage_core.contract.options import MAX_FILE_BYTES, MIB
from goldcage_core.ledger.jobs.submissions import Entry
from goldcage_core.ledger.sessions.processes import PROCESS_LOG

RECORD = 2500
"""What Redis spends on a queued job, besides its input and labels."""
LABEL = 300
USUAL_WRITES = {"log": 2 * MIB}
"""As in scripts/_room.lua. A record leaves it out, as every script pays for each of its fields."""


def may_write(entry: Entry) -> dict[str, int]:
    """Gives the most bytes that an attempt may write as its log, its files and its report."""
    action, decision, submission, _ = entry
    match submission.op:
        case Open.name | Write.name | Upload.name | SaveImage.name:
            return {}
        case Stat.name | Remove.name | Move.name | MakeFolder.name:
            return {}
        case TakeSnapshot.name | Pause.name | StopInterpreter.name:
            return {}
        case Download.name:
            return {"files": MAX_FILE_BYTES, "report": MIB}
        case List.name:
            return {"files": MIB}
        case Walk.name:
            return {"files": MAX_WALK_BYTES}
        case Read.name:
            limit = getattr(file_operation(Read.name, action.argv, None), "limit", None)
            return {"files": MAX_FILE_BYTES if limit is None else min(limit, MAX_FILE_BYTES)}
    stream = submission.output_room or int(decision.limits.get("max_output", action.max_output))
    log = min(2 * stream, PROCESS_LOG) if submission.process and stream <= MIB else 2 * stream
    if action.outputs or action.output_folders:
        return {"log": log, "files": MAX_FILE_BYTES, "report": MIB}
    if (
        (submission.session or action.snapshot)
        and action.kind == "python"
        and not submission.process
    ):
        return {"log": log, "files": MAX_DISPLAY_BYTES + FOR_CAPTIONS}
    return {"log": log}


def cost(action: Action, size: int) -> int:
    """Estimates what Redis spends on a queued job whose input is of this size."""
    labels = sum(LABEL + 4 * len("".join(pair).encode()) for pair in action.labels.items())
    return RECORD + labels + size + min(size, MIB) // 4
